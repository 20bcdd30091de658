"""Normalisations."""

from opspec.frontends.onnx.files import read_dtype
from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


def compute_moments(
    node: OnnxNode, x: Tensor, axes: list[int], dtype: DType
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, which keep the axes."""
    ops, x = node.ops, node.label("x", x.to(dtype))
    mean = node.label("mean", ops.reduce_mean(x, axes, keepdims=True))
    return mean, node.label("variance", ops.reduce_mean(ops.square(x - mean), axes, keepdims=True))


@translates("BatchNormalization")
def batch_norm(node: OnnxNode) -> list[Tensor]:
    ops, (x, scale, bias, *running) = node.ops, node.inputs
    momentum, epsilon = node["momentum"], node["epsilon"]
    require(node.version >= 7 or node["is_test"], "training is not supported before opset 14")
    if not node["training_mode"]:
        return [ops.batch_norm(x, scale, bias, *running, epsilon=epsilon)]
    axes = [0, *range(2, x.rank)]
    own = [ops.squeeze(each, axes) for each in compute_moments(node, x, axes, x.dtype.working)]
    y = ops.batch_norm(x, scale, bias, *own, epsilon=epsilon)
    pairs = zip(running, own, strict=True)
    return [y, *(old * momentum + new.to(old.dtype) * (1 - momentum) for old, new in pairs)]


@translates("LayerNormalization")
def layer_norm(node: OnnxNode) -> list[Tensor]:
    axis, epsilon, stash = node.normalize_axis(node["axis"]), node["epsilon"], node["stash_type"]
    y = node.ops.layer_norm(*node.inputs, axis=node["axis"], epsilon=epsilon)
    if len(node.wanted) == 1:
        return [y]
    axes = list(range(axis, node.x.rank))
    mean, variance = compute_moments(node, node.x, axes, read_dtype(stash))
    return [y, mean, node.ops.rsqrt(variance + epsilon)]


@translates("RMSNormalization")
def rms_norm(node: OnnxNode) -> Tensor:
    node.ignore("stash_type")  # the least precision to compute in; our op takes f32 or more
    x, scale = node.inputs
    return node.ops.rms_norm(x, scale, axis=node["axis"], epsilon=node["epsilon"]).to(scale.dtype)


@translates("InstanceNormalization")
def instance_norm(node: OnnxNode) -> Tensor:
    return node.ops.instance_norm(*node.inputs, epsilon=node["epsilon"])


@translates("GroupNormalization")
def group_norm(node: OnnxNode) -> Tensor:
    node.ignore("stash_type")
    ops, groups, (x, *affine) = node.ops, node["num_groups"], node.inputs
    if node.version < 21:  # a scale and a bias for each group, not for each channel
        spread = [groups, x.shape[1] // groups]
        affine = [ops.reshape(ops.broadcast(each[:, None], spread), [-1]) for each in affine]
    return ops.group_norm(x, *affine, groups=groups, epsilon=node["epsilon"])


@translates("LRN")
def lrn(node: OnnxNode) -> Tensor:
    factors = {name: node[name] for name in ("alpha", "beta", "bias")}
    return node.ops.lrn(node.x, node["size"], **factors)


@translates("LpNormalization")
def lp_norm(node: OnnxNode) -> Tensor:
    require(node["p"] in (1, 2), f"p must be 1 or 2, got {node['p']}")
    reduce = node.ops.reduce_l1 if node["p"] == 1 else node.ops.reduce_l2
    norm = node.label("norm", reduce(node.x, [node["axis"]], keepdims=True))
    return node.ops.where(norm == 0, 0, node.x / norm)
