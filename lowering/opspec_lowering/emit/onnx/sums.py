"""Reductions, ranking, norms, products and attention."""

import itertools
import math
import string
from collections.abc import Sequence

from opspec_lowering.emit.onnx.model import Onnx, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import BOOL, F32, F64, I32, I64
from opspec_lowering.ops.attention import join_masks, may_see_no_key
from opspec_lowering.ops.einsum import find_extents, label_axes
from opspec_lowering.ops.norms import scale_channels
from opspec_lowering.ops.record import Inexpressible, need
from opspec_lowering.ops.rules import normalize_axes
from opspec_lowering.ops.tensor import Tensor, along


def _reduce(t: Onnx, op: str, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    type_ = TensorType(x.dtype, t.result.shape)
    return t.node(op, x, None if axes is None else t.constant(axes), type=type_, keepdims=keepdims)


def _define_reduction(name: str, op: str) -> None:
    def reduced(t: Onnx, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
        need(x.dtype.is_float and x.size)
        need(op != "ReduceLogSumExp" or not x.nonfinite)
        return _reduce(t, op, x, axes, keepdims)

    entry[name] = reduced


@entry
def reduce_sum(t: Onnx, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    """It says nothing of integers that overflow: ONNX Runtime's saturate, where ours wrap."""
    chosen = normalize_axes(axes, x.rank)
    most = x.dtype.highest // max(math.prod(int(x.shape[axis]) for axis in chosen), 1)
    fits = x.dtype.bits >= 32 and x.is_within(-most, most)
    if x.dtype.is_float or fits:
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
        if x.dtype == BOOL or (x.dtype.is_integer and x.dtype.bits == 16):
            extreme: Tensor = t.call(name, x.to(I32), axes, keepdims)
            return extreme.to(x.dtype)
        y = _reduce(t, op, x, axes, keepdims)
        # It says nothing of NaN.
        return t.where(t.reduce_any(t.isnan(x), axes, keepdims), math.nan, y) if x.nonfinite else y

    entry[name] = reduced


_define_extreme("reduce_max", "ReduceMax")
_define_extreme("reduce_min", "ReduceMin")


@entry
def cumsum(t: Onnx, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    if x.dtype.is_integer and x.dtype.bits < 32:
        return t.cumsum(x.to(I32), axis, exclusive, reverse).to(x.dtype)
    return t.node("CumSum", x, t.constant(axis), exclusive=exclusive, reverse=reverse)


@entry
def softmax(t: Onnx, x: Tensor, axis: int) -> Tensor:
    return t.node("Softmax", x, axis=axis)


@entry
def log_softmax(t: Onnx, x: Tensor, axis: int) -> Tensor:
    return t.node("LogSoftmax", x, axis=axis)


@entry
def hardmax(t: Onnx, x: Tensor, axis: int) -> Tensor:
    need(not x.nonfinite)
    return t.node("Hardmax", x, axis=axis)


def _define_position(name: str, op: str) -> None:
    def found(
        t: Onnx, x: Tensor, axis: int | None, keepdims: bool, select_last_index: bool
    ) -> Tensor:
        need(axis is not None and (x.dtype.is_float or x.dtype.bits >= 32))
        y = t.node(op, x, axis=axis, keepdims=keepdims, select_last_index=select_last_index)
        if not x.nonfinite:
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

    if not x.nonfinite:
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


def _find_scale(x: Tensor, axis: int, scale: Tensor | None, bias: Tensor | None = None) -> Tensor:
    """ONNX's norms need one, in the shape of the normalised axes."""
    need(x.dtype != F64)  # the statistics would be in f32
    need(all(each.shape == x.shape[axis:] for each in (scale, bias) if each is not None))
    return x.ops.full(TensorType(x.dtype, x.shape[axis:]), 1) if scale is None else scale


@entry
def layer_norm(
    t: Onnx, x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    scale = _find_scale(x, axis, scale, bias)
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
    """As exporters write it, since the meaning of GroupNormalization has changed."""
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
    need(x.rank == 4 and size % 2 and alpha > 0 and beta > 0)  # all that runtimes take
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
    """With a letter for every axis: its `...` must have one rank, and cannot be summed."""
    types = [each.type for each in operands]
    inputs, output = label_axes(equation, types)
    extents = find_extents(types, inputs)
    need(len(extents) <= 26, "an einsum of over 26 axes")
    if t.result.dtype.is_integer:  # its sums may saturate
        terms = math.prod(int(n) for label, n in extents.items() if label not in output)
        most = (min(t.result.dtype.highest, 2**53) / max(terms, 1)) ** (1 / len(operands))
        need(all(x.is_within(-most, most) for x in operands), "an einsum that may overflow")
    letters = dict(
        zip(dict.fromkeys(itertools.chain(*inputs)), string.ascii_lowercase, strict=False)
    )
    shapes = [tuple(extents[label] for label in labels) for labels in inputs]
    whole = (
        x if x.shape == s else t.broadcast(x, s) for x, s in zip(operands, shapes, strict=True)
    )
    *left, right = ("".join(map(letters.__getitem__, labels)) for labels in (*inputs, output))
    return t.node("Einsum", *whole, equation=f"{','.join(left)}->{right}")


@entry
def attention(
    t: Onnx,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    offset: Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    need(q.rank == k.rank == v.rank == 4 and q.dtype != F64 and (scale is None or scale > 0))
    need(q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2] and q.shape[1] >= k.shape[1])
    need(not (q.nonfinite or k.nonfinite or v.nonfinite))
    attributes = {"scale": scale, "softcap": softcap}
    if not may_see_no_key(mask, offset, window):
        return t.node("Attention", q, k, v, is_causal=causal, **attributes)
    hidden = join_masks(q, k, mask, causal, offset, window)
    assert hidden is not None
    need(not softcap and hidden.dtype in (BOOL, q.dtype))  # its order of the two has changed
    leading = hidden.shape[:-2]
    hidden = t.broadcast(hidden, [*leading, q.shape[-2], k.shape[-2]])
    y = t.node("Attention", q, k, v, hidden, **attributes)
    if hidden.dtype != BOOL and not hidden.nonfinite:
        return y
    seen = hidden if hidden.dtype == BOOL else t.not_equal(hidden, -math.inf)
    return t.where(t.reduce_any(seen, -1, True), y, 0)  # it says nothing of a row with no key
