"""Reductions, ranking, norms, products and attention."""

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec_lowering.emit import guards
from opspec_lowering.emit.onnx.model import OLDEST_OPSET, Onnx, entry
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import BF16, BOOL, F32, F64, I32, I64
from opspec_lowering.ops.attention import join_masks
from opspec_lowering.ops.einsum import find_extents, label_axes
from opspec_lowering.ops.indexing import as_index, clamp_to_i32
from opspec_lowering.ops.losses import put_classes_second
from opspec_lowering.ops.norms import scale_channels
from opspec_lowering.ops.record import Inexpressible, need
from opspec_lowering.ops.rules import normalize_axes
from opspec_lowering.ops.tensor import Tensor, along


def _reduce(t: Onnx, op: str, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    type_ = TensorType(x.dtype, t.result.shape)
    listed, is_none = t.constant(axes) if axes else None, axes == () or None
    return t.node(op, x, listed, type=type_, keepdims=keepdims, noop_with_empty_axes=is_none)


def _cannot_overflow(op: str, x: Tensor, axes: Ints | None) -> bool:
    """ONNX says nothing of integers that do. ONNX Runtime's saturate, where ours wrap."""
    chosen = tuple(normalize_axes(axes, x.rank))
    return x.dtype.is_float or x.ops.assume(_fits, x, op, chosen, x.dtype.highest)


def _fits(x: Array, op: str, axes: tuple[int, ...], highest: int) -> bool:
    sizes = np.abs(x.astype(np.float64)) ** (2 if op == "ReduceSumSquare" else 1)
    with np.errstate(over="ignore"):
        totals = np.maximum(sizes, 1).prod(axes) if op == "ReduceProd" else sizes.sum(axes)
    return bool((totals < highest).all())


def _define_reduction(name: str, op: str) -> None:
    def reduced(t: Onnx, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
        # Nor does it say how a mean of integers rounds, or what that of nothing is.
        need(op != "ReduceMean" or (x.dtype.is_float and x.size))
        need(_cannot_overflow(op, x, axes))
        return _reduce(t, op, x, axes, keepdims)

    entry[name] = reduced


@entry
def reduce_sum(t: Onnx, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    chosen = normalize_axes(axes, x.rank)
    if t.has("ReduceSum", x) and _cannot_overflow("ReduceSum", x, axes):
        return _reduce(t, "ReduceSum", x, axes, keepdims)
    if x.dtype.bits < 64 or not x.size:
        return _reduce(t, "ReduceSum", x.to(I64), axes, keepdims).to(x.dtype)
    for axis in chosen:
        x = t.cumsum(x, axis)[along(axis, slice(-1, None))]
    return x if keepdims else t.squeeze(x, chosen)


_define_reduction("reduce_prod", "ReduceProd")
_define_reduction("reduce_mean", "ReduceMean")
_define_reduction("reduce_l1", "ReduceL1")
_define_reduction("reduce_l2", "ReduceL2")
_define_reduction("reduce_sum_square", "ReduceSumSquare")
_define_reduction("reduce_log_sum", "ReduceLogSum")
_define_reduction("reduce_log_sum_exp", "ReduceLogSumExp")


def _define_extreme(name: str, op: str) -> None:
    def reduced(t: Onnx, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
        if not x.dtype.is_float and not t.has(op, x):
            extreme: Tensor = t.call(name, x.to(I32), axes, keepdims)
            return extreme.to(x.dtype)
        y = _reduce(t, op, x, axes, keepdims)
        if x.has_no_nan():  # of which it says nothing
            return y
        return t.where(t.reduce_any(t.isnan(x), axes, keepdims), math.nan, y)

    entry[name] = reduced


_define_extreme("reduce_max", "ReduceMax")
_define_extreme("reduce_min", "ReduceMin")


@entry
def cumsum(t: Onnx, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    if x.dtype.is_integer and x.dtype.bits < 32:
        return t.cumsum(x.to(I32), axis, exclusive, reverse).to(x.dtype)
    return t.node("CumSum", x, t.constant(axis), exclusive=exclusive, reverse=reverse)


@entry
def cumprod(t: Onnx, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    return t.node("CumProd", x, t.constant(axis), exclusive=exclusive, reverse=reverse)


@entry
def softmax(t: Onnx, x: Tensor, axis: int) -> Tensor:
    return t.node("Softmax", x, axis=axis)


@entry
def log_softmax(t: Onnx, x: Tensor, axis: int) -> Tensor:
    return t.node("LogSoftmax", x, axis=axis)


@entry
def cross_entropy(
    t: Onnx,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    axis: int,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    need(x.size and x.rank > 1 and (weight is None or weight.dtype == x.dtype))
    labels, ignored = guards.ignore_stray_labels(labels, x.shape[axis], ignore_index)
    operands = put_classes_second(x, axis), labels if labels.dtype == I32 else as_index(labels)
    attributes = {"ignore_index": clamp_to_i32(ignored), "reduction": reduction}
    since = 22 if x.dtype == BF16 else OLDEST_OPSET  # the ops of its function body take bf16 later
    return t.node("SoftmaxCrossEntropyLoss", *operands, weight, since=since, **attributes)


@entry
def hardmax(t: Onnx, x: Tensor, axis: int) -> Tensor:
    need(x.has_no_nan())
    return t.node("Hardmax", x, axis=axis)


def _define_position(name: str, op: str) -> None:
    def found(
        t: Onnx, x: Tensor, axis: int | None, keepdims: bool, select_last_index: bool
    ) -> Tensor:
        need(axis is not None)
        y = t.node(op, x, axis=axis, keepdims=keepdims, select_last_index=select_last_index)
        if x.has_no_nan():
            return y
        is_nan = t.isnan(x)
        of_nan = t.argmax(is_nan, axis, keepdims, select_last_index)
        return t.where(t.reduce_any(is_nan, axis, keepdims), of_nan, y)

    entry[name] = found


_define_position("argmax", "ArgMax")
_define_position("argmin", "ArgMin")


@entry
def top_k(t: Onnx, x: Tensor, k: int, axis: int, largest: bool) -> list[Tensor]:
    def first(keys: Tensor, count: int) -> list[Tensor]:
        shape = t.result.shape if count is k else keys.shape
        types = [TensorType(keys.dtype, shape), TensorType(I64, shape)]
        return t.nodes("TopK", [keys, t.extents([count])], types, axis=axis, largest=largest)

    if x.has_no_nan():
        return first(x, k)
    # It says nothing of NaN. It is stable, so order the numbers, then move NaN to its end.
    is_nan = t.isnan(x)
    order = first(t.where(is_nan, 0, x), x.shape[axis])[1]
    moved = first(t.gather_elements(is_nan.to(F32), order, axis), k)[1]
    indices = t.gather_elements(order, moved, axis)
    return [t.gather_elements(x, indices, axis), indices]


def _for_each_channel(t: Onnx, x: Tensor, values: Tensor | None, absent: float) -> Tensor:
    if values is None:
        return t.full(TensorType(x.dtype, x.shape[1:2]), absent)
    return values if values.rank else t.broadcast(values, [x.shape[1]])


@entry
def batch_norm(
    t: Onnx, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    parameters = (_for_each_channel(t, x, each, 0) for each in (scale, bias, mean, variance))
    return t.node("BatchNormalization", x, *parameters, epsilon=epsilon)


def _find_scale(x: Tensor, axis: int, scale: Tensor | None) -> Tensor:
    """ONNX's norms need one."""
    need(x.dtype != F64)  # the statistics would be in f32
    return x.ops.full(TensorType(x.dtype, x.shape[axis:]), 1) if scale is None else scale


@entry
def layer_norm(
    t: Onnx, x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    scale = _find_scale(x, axis, scale)
    return t.node("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)


@entry
def rms_norm(t: Onnx, x: Tensor, scale: Tensor | None, axis: int, epsilon: float) -> Tensor:
    try:
        return t.node(
            "RMSNormalization", x, _find_scale(x, axis, scale), axis=axis, epsilon=epsilon
        )
    except Inexpressible:  # so in the form that exporters write, and that optimizers look for
        a = x.wide()
        y = a / t.sqrt(t.reduce_mean(a**2, range(axis % x.rank - x.rank, 0), True) + epsilon)
        return (y if scale is None else y * scale.to(y.dtype)).to(x.dtype)


@entry
def group_norm(
    t: Onnx, x: Tensor, scale: Tensor | None, bias: Tensor | None, groups: int, epsilon: float
) -> Tensor:
    if x.dtype != F64 and t.has("GroupNormalization", x, since=21):  # it changed in that opset
        parameters = _for_each_channel(t, x, scale, 1), _for_each_channel(t, x, bias, 0)
        attributes = {"since": 21, "num_groups": groups, "epsilon": epsilon}
        return t.node("GroupNormalization", x, *parameters, **attributes)
    # As exporters write it.
    rows = t.reshape(x.wide(), [x.shape[0], groups, -1])
    y = t.reshape(t.instance_norm(rows, epsilon=epsilon), x.shape)
    return scale_channels(y, scale, bias, 1).to(x.dtype)


@entry
def instance_norm(
    t: Onnx, x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    parameters = _for_each_channel(t, x, scale, 1), _for_each_channel(t, x, bias, 0)
    return t.node("InstanceNormalization", x, *parameters, epsilon=epsilon)


@entry
def lrn(t: Onnx, x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    need(x.rank >= 3)
    return t.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)


@entry
def matmul(t: Onnx, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_integer and a.dtype.bits == 16:
        return (a.to(I32) @ b.to(I32)).to(a.dtype)
    return t.node("MatMul" if a.dtype == t.result.dtype else "MatMulInteger", a, b)


@entry
def gemm(
    t: Onnx,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Tensor:
    need(a.dtype.is_float)
    attributes = {"alpha": alpha, "beta": beta, "transA": trans_a, "transB": trans_b}
    return t.node("Gemm", a, b, c if beta else None, **attributes)


@entry
def matmul_integer(
    t: Onnx, a: Tensor, b: Tensor, a_zero_point: Tensor | None, b_zero_point: Tensor | None
) -> Tensor:
    need(a_zero_point is None or (a_zero_point.dtype == a.dtype and not a_zero_point.rank))
    if (point := b_zero_point) is not None:
        need(point.shape in ((), b.shape[1:]) and point.rank < 2 and point.dtype == b.dtype)
    return t.node("MatMulInteger", a, b, a_zero_point, b_zero_point)


@entry
def einsum(t: Onnx, operands: Sequence[Tensor], equation: str) -> Tensor:
    types = [each.type for each in operands]
    inputs, output = label_axes(equation, types)
    extents = find_extents(types, inputs)
    need(len(extents) <= 26, "an einsum of over 26 axes")
    if t.result.dtype.is_integer:  # its sums may saturate
        terms = math.prod(int(n) for label, n in extents.items() if label not in output)
        most = (min(t.result.dtype.highest, 2**53) / max(terms, 1)) ** (1 / len(operands))
        need(all(x.is_within(-most, most) for x in operands), "an einsum that may overflow")
    shapes = [tuple(extents[label] for label in labels) for labels in inputs]
    if _takes_equation(operands, equation, shapes):
        return t.node("Einsum", *operands, equation=equation)
    letters = dict(
        zip(dict.fromkeys(itertools.chain(*inputs)), string.ascii_lowercase, strict=False)
    )
    whole = (
        x if x.shape == s else t.broadcast(x, s) for x, s in zip(operands, shapes, strict=True)
    )
    *left, right = ("".join(map(letters.__getitem__, labels)) for labels in (*inputs, output))
    return t.node("Einsum", *whole, equation=f"{','.join(left)}->{right}")


def _takes_equation(operands: Sequence[Tensor], equation: str, shapes: Sequence[Shape]) -> bool:
    """Its `...` has one rank and cannot be summed, and an extent of 1 need not stretch."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    pairs = zip(operands, terms, strict=True)
    ranks = {x.rank - len(term.replace("...", "")) for x, term in pairs if "..." in term}
    is_summed = ranks and "->" in equation and "..." not in equation.partition("->")[2]
    stretches = any(x.shape != shape for x, shape in zip(operands, shapes, strict=True))
    return len(ranks) < 2 and not is_summed and not stretches


def _put_in_four_axes(x: Tensor) -> Tensor:
    return x.ops.unsqueeze(x, range(4 - x.rank)) if x.rank < 4 else x


@entry
def attention(
    t: Onnx,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    offset: Tensor | None,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    # Its function body scales both q and k by a root that it takes in f32.
    need(t.result.rank <= 4 and q.dtype != F64 and (scale is None or scale > 0))
    need(mask is None or mask.dtype in (BOOL, q.dtype))
    q, k, v = map(_put_in_four_axes, (q, k, v))
    need(q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2] and q.shape[1] >= k.shape[1])
    need(t.has("Attention", q) and q.is_finite() and k.is_finite() and v.is_finite())
    attributes: dict[str, Any] = {"scale": scale, "softcap": softcap}
    if offset is not None or (window and not t.has("Attention", q, since=25)):
        mask, causal = join_masks(q, k, mask, causal, offset, window), False
    elif window:
        right = None if causal else window - 1
        attributes |= {"since": 25, "left_window_size": window - 1, "right_window_size": right}
    if mask is not None and mask.shape[-2:] != (q.shape[-2], k.shape[-2]):
        # It would pad a short row, and not stretch it.
        mask = t.broadcast(mask, [*mask.shape[:-2], q.shape[-2], k.shape[-2]])
    type_ = TensorType(q.dtype, (*q.shape[:-1], v.shape[-1]))
    y = t.node("Attention", q, k, v, mask, type=type_, is_causal=causal, **attributes)
    return y.reshape(t.result.shape)


@entry
def rotary_embedding(t: Onnx, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    need(x.dtype == cos.dtype == sin.dtype and x.rank <= 4 and cos.size and x.size)
    heads, tables = _put_in_four_axes(x), [_put_in_four_axes(each) for each in (cos, sin)]
    need(tables[0].shape[1] == 1 and x.shape[-1] % 2 == 0)  # its heads share their angles
    shape = (heads.shape[0], heads.shape[2], cos.shape[-1])
    tables = [t.squeeze(each, 1) for each in tables]
    y = t.node(
        "RotaryEmbedding",
        heads,
        *(each if each.shape == shape else t.broadcast(each, shape) for each in tables),
        type=heads.type,
        interleaved=interleaved,
        rotary_embedding_dim=None if 2 * shape[2] == x.shape[-1] else 2 * shape[2],
    )
    return y.reshape(x.shape)
