"""Normalisations."""

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.files import dtype_for
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, converted, translates
from opspec_lowering.graph.dtypes import DType


def _moments(node: OnnxNode, axes: list[int], dtype: DType) -> tuple[DraftTensor, DraftTensor]:
    """The mean and the variance, which keep the axes."""
    x = node.let("x", converted(node.x, node.x.dtype, dtype))
    mean = node.let("mean", call("reduce_mean", x, axes, keepdims=True))
    squares = f"square({x} - {mean})"
    return mean, node.let("variance", call("reduce_mean", squares, axes, keepdims=True))


@translates("BatchNormalization")
def batch_norm(node: OnnxNode) -> Term | list[Term]:
    x, scale, bias, *running = node.inputs
    momentum, epsilon = node["momentum"], node["epsilon"]
    require(node.version >= 7 or node["is_test"], "training is not supported before opset 14")
    if not node["training_mode"]:
        return call("batch_norm", x, scale, bias, *running, epsilon=epsilon)
    axes = [0, *range(2, x.rank)]
    own = [call("squeeze", each, axes) for each in _moments(node, axes, x.dtype.working)]
    updated = [
        f"{old} * {momentum} + {converted(new, x.dtype.working, old.dtype)} * (1 - {momentum})"
        for old, new in zip(running, own, strict=True)
    ]
    return [call("batch_norm", x, scale, bias, *own, epsilon=epsilon), *updated]


@translates("LayerNormalization")
def layer_norm(node: OnnxNode) -> list[Term]:
    axis, epsilon, stash = node.axis(node["axis"]), node["epsilon"], node["stash_type"]
    y = node.result(call("layer_norm", *node.inputs, axis=node["axis"], epsilon=epsilon))
    if node.output_count == 1:
        return [y]
    mean, variance = _moments(node, list(range(axis, node.x.rank)), dtype_for(stash))
    return [y, mean, f"rsqrt({variance} + {epsilon})"]


@translates("RMSNormalization")
def rms_norm(node: OnnxNode) -> Term:
    node.ignore("stash_type")  # the least precision to compute in; specs take f32 or more
    x, scale = node.inputs
    y = call("rms_norm", x, scale, axis=node["axis"], epsilon=node["epsilon"])
    return converted(y, x.dtype, scale.dtype)


@translates("InstanceNormalization")
def instance_norm(node: OnnxNode) -> Term:
    return call("instance_norm", *node.inputs, epsilon=node["epsilon"])


@translates("GroupNormalization")
def group_norm(node: OnnxNode) -> Term:
    node.ignore("stash_type")
    groups, x = node["num_groups"], node.x
    affine: list[Term] = [*node.inputs[1:]]
    if node.version < 21:  # a scale and a bias for each group, not for each channel
        spread = [groups, x.shape[1] // groups]
        affine = [f"reshape({call('broadcast', f'{v}[:, None]', spread)}, [-1])" for v in affine]
    return call("group_norm", x, *affine, groups=groups, epsilon=node["epsilon"])


@translates("LRN")
def lrn(node: OnnxNode) -> Term:
    factors = {name: node[name] for name in ("alpha", "beta", "bias")}
    return call("lrn", node.x, node["size"], **factors)


@translates("LpNormalization")
def lp_norm(node: OnnxNode) -> Term:
    require(node["p"] in (1, 2), f"p must be 1 or 2, got {node['p']}")
    norm = node.let("norm", call(f"reduce_l{node['p']}", node.x, [node["axis"]], keepdims=True))
    return f"where({norm} == 0, 0, {node.x} / {norm})"
