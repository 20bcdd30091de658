"""The ops that PyTorch decomposes before the ATen table sees them, and that MLIR files still have.

They are kept out of that table, since a trace takes their gradients from PyTorch's decompositions.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opspec.frontends.torch.aten import TABLE, norms, products, reductions, shapes, windows
from opspec.frontends.torch.aten.call import Call, Random, Term
from opspec.frontends.torch.aten.table import Entry, Function
from opspec_lowering.graph.errors import require

# By an op of the table, those that it serves as well.
_ALIASES = {
    "view": "reshape view_as reshape_as flatten.using_ints unflatten.int prims.collapse",
    "expand": "expand_as broadcast_to",
    "split.Tensor": "split.sizes chunk",
    "_to_copy": "to.dtype to.dtype_layout to.device to.other type_as contiguous "
    "prim.NumToTensor.Scalar tensor.int tensor.float tensor.bool",
    "cat": "concat",
    "index.Tensor": "index.Tensor_hacked_twin _unsafe_index.Tensor_hacked_twin",
    "index_put": "index_put.hacked_twin _unsafe_index_put.hacked_twin",
    "clamp": "clip",
    "maximum": "max.other",
    "minimum": "min.other",
    "bitwise_and.Tensor": "__and__.Tensor __and__.Scalar",
    "bitwise_or.Tensor": "__or__.Tensor __or__.Scalar",
    "bitwise_xor.Tensor": "__xor__.Tensor __xor__.Scalar",
    **{f"adaptive_avg_pool{n}d": f"_adaptive_avg_pool{n}d" for n in (2, 3)},
}
ENTRIES = TABLE | {name: TABLE[own] for own, names in _ALIASES.items() for name in names.split()}


def _composite(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        ENTRIES.update(dict.fromkeys(names, Entry(function)))
        return function

    return register


def _apply(name: str, t: Call, *arguments: Any) -> Any:
    return ENTRIES[name].function(t, *arguments)


@_composite("transpose.int", "swapaxes", "t", "mT")
def _swap_axes(t: Call, x: Term, first: int = -1, second: int = -2) -> Term:
    order = list(range(x.rank))
    if x.rank > 1:
        order[first], order[second] = order[second], order[first]
    return t.transpose(x, order)


@_composite("movedim.int")
def _move_axis(t: Call, x: Term, source: int, destination: int) -> Term:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return t.transpose(x, order)


@_composite("narrow")
def _narrow(t: Call, x: Term, axis: int, start: int, length: int) -> Term:
    return x.narrow(axis, start + x.shape[axis] * (start < 0), length)


@_composite("tile")
def _tile(t: Call, x: Term, counts: Sequence[int]) -> Term:
    return shapes.repeat(t, x, [*[1] * (x.rank - len(counts)), *counts])


@_composite("repeat_interleave.self_int")
def _repeat_each(t: Call, x: Term, count: int, axis: int | None, *_: Any) -> Term:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis % x.rank)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    copies = t.broadcast(t.ops.unsqueeze(x, axis + 1), [*before, x.shape[axis], count, *after])
    return copies.reshape([*before, x.shape[axis] * count, *after])


@_composite("pixel_shuffle")
def _pixel_shuffle(t: Call, x: Term, factor: int) -> Term:
    return t.ops.depth_to_space(x, factor, "crd")


@_composite("diff")
def _diff(t: Call, x: Term, order: int, axis: int, before: Term, after: Term) -> Term:
    require(t.dtype.is_float or t.dtype.is_integer, "opspec has no difference of bools")
    if order:
        x = shapes.concat(t, [each for each in (before, x, after) if each is not None], axis)
    for _ in range(order):
        x = t.along(x, axis, slice(1, None)) - t.along(x, axis, slice(-1))
    return x


@_composite("outer")
def _outer(t: Call, a: Term, b: Term) -> Term:
    return t.ops.unsqueeze(t.cast(a), 1) * t.cast(b)


_composite("relu6")(lambda t, x: _apply("hardtanh", t, x, 0, 6))
_composite("threshold")(lambda t, x, limit, value: t.ops.where(x <= limit, t.cast(value), x))
_composite("addcmul")(lambda t, x, a, b, k: t.widen(x) + t.widen(a) * t.widen(k) * t.widen(b))
_composite("addcdiv")(lambda t, x, a, b, k: t.widen(x) + t.widen(a) * t.widen(k) / t.widen(b))
_composite("threshold_backward")(lambda t, dy, x, limit: t.ops.where(x <= limit, 0, dy))
_composite("tanh_backward")(lambda t, dy, y: t.widen(dy) * (1 - t.ops.square(t.widen(y))))
_composite("sigmoid_backward")(lambda t, dy, y: t.widen(dy) * (1 - t.widen(y)) * t.widen(y))


@_composite("lerp.Tensor", "lerp.Scalar")
def _interpolate(t: Call, a: Term, b: Term, weight: Term) -> Term:
    return t.widen(a) + t.widen(weight) * (t.widen(b) - t.widen(a))


@_composite("prelu")
def _prelu(t: Call, x: Term, slope: Term) -> Term:
    return t.ops.prelu(x, slope.reshape([slope.size, *[1] * (x.rank - 2)]))


@_composite("glu")
def _glu(t: Call, x: Term, axis: int) -> Term:
    values, gates = t.ops.split(t.widen(x), 2, axis)
    return values * t.ops.sigmoid(gates)


@_composite("dropout", "feature_dropout")
def _dropout(t: Call, x: Term, p: float, is_training: bool) -> Term:
    if p and is_training:
        raise Random("it draws random numbers")
    return x


@_composite("_safe_softmax")
def _safe_softmax(t: Call, x: Term, axis: int, *_: Any) -> Term:
    is_masked = t.ops.reduce_all(x == -math.inf, axis, True)
    return t.ops.where(is_masked, 0, reductions.softmax(t, t.ops.where(is_masked, 0, x), axis))


@_composite("_softmax_backward_data")
def _softmax_backward(t: Call, dy: Term, y: Term, axis: int, *_: Any) -> Term:
    shares = t.widen(dy) * t.widen(y)
    return shares - t.widen(y) * t.ops.reduce_sum(shares, axis, True)


@_composite("_log_softmax_backward_data")
def _log_softmax_backward(t: Call, dy: Term, y: Term, axis: int, *_: Any) -> Term:
    return t.widen(dy) - t.ops.exp(t.widen(y)) * t.ops.reduce_sum(t.widen(dy), axis, True)


@_composite("var.dim", "var_mean.dim")
def _variance(t: Call, x: Term, axes: Any, is_unbiased: bool, keep: bool) -> list[Term]:
    return reductions.variance(t, x, axes, int(is_unbiased), keep)


@_composite("std.dim")
def _deviation(t: Call, x: Term, axes: Any, is_unbiased: bool, keep: bool) -> list[Term]:
    return reductions.deviation(t, x, axes, int(is_unbiased), keep)


@_composite("conv1d", "conv2d", "conv3d")
def _convolve(t: Call, x: Term, w: Term, bias: Term, *geometry: Any) -> Term:
    stride, padding, dilation, groups = geometry
    return windows.convolution(t, x, w, bias, stride, padding, dilation, False, 0, groups)


@_composite("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def _convolve_transposed(t: Call, x: Term, w: Term, bias: Term, *geometry: Any) -> Term:
    stride, padding, extra, groups, dilation = geometry
    return windows.convolution(t, x, w, bias, stride, padding, dilation, True, extra, groups)


def _avg_pool(
    rank: int, t: Call, x: Term, window: Any, stride: Sequence[int], *others: Any
) -> Term:
    """IREE's conversion from ONNX adds dilations to the strides, and the far sides' padding."""
    padding, *rest = others
    is_plain = set(stride[rank:]) <= {1} and padding[rank:] in ([], padding[:rank])
    require(is_plain, "PyTorch has no such strides or padding")
    return TABLE[f"avg_pool{rank}d"].function(t, x, window, stride[:rank], padding[:rank], *rest)


for _rank in (1, 2, 3):
    _composite(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))


@_composite("layer_norm")
def _layer_norm(t: Call, *arguments: Any) -> list[Term]:
    return norms.layer_norm(t, *arguments[:5])


@_composite("group_norm")
def _group_norm(t: Call, x: Term, groups: int, weight: Term, bias: Term, *others: Any) -> Any:
    return norms.group_norm(t, x, weight, bias, x.shape[0], x.shape[1], 0, groups, others[0])


@_composite("batch_norm", "native_batch_norm")
def _batch_norm(t: Call, x: Term, weight: Term, bias: Term, *others: Any) -> list[Term]:
    mean, variance, is_training, momentum, epsilon, *_ = others
    if not is_training:
        return norms.batch_norm_in_inference(t, x, weight, bias, mean, variance, momentum, epsilon)
    require(mean is None, "it updates its statistics in place")
    return norms.batch_norm_in_training(t, x, weight, bias, True, momentum, epsilon)


@_composite("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(t: Call, q: Term, k: Term, v: Term, *others: Any) -> Term:
    dropout, causal, mask, scale = others
    return products.attention(t, q, k, v, mask, dropout, causal, scale, False)
