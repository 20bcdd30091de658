"""Reductions, ranking, norms, products and attention."""

import math
import string
from collections.abc import Sequence

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import BOOL, F32, F64, I32, I64
from opspec_lowering.linalg.ops.einsum import Label, labelled
from opspec_lowering.linalg.ops.rules import axes_of
from opspec_lowering.onnx.model import Onnx, entry
from opspec_lowering.translation import Value, need
from opspec_lowering.translation.formulas.sums import ones, whole_mask


def _reduced(t: Onnx, op: str, x: Value, axes: Ints | None, keepdims: bool) -> Value:
    type_ = TensorType(x.dtype, t.result.shape)
    return t.node(op, x, None if axes is None else t.constant(axes), type=type_, keepdims=keepdims)


def _reduction(name: str, op: str) -> None:
    def reduced(t: Onnx, x: Value, axes: Ints | None, keepdims: bool) -> Value:
        need(x.dtype.is_float and x.type.size)
        need(op != "ReduceLogSumExp" or not x.nonfinite)
        return _reduced(t, op, x, axes, keepdims)

    entry[name] = reduced


@entry
def reduce_sum(t: Onnx, x: Value, axes: Ints | None, keepdims: bool) -> Value:
    """It says nothing of integers that overflow: ONNX Runtime's saturate, where ours wrap."""
    chosen = axes_of(axes, x.rank)
    most = x.dtype.highest // max(math.prod(int(x.shape[axis]) for axis in chosen), 1)
    fits = x.dtype.bits >= 32 and x.is_within(-most, most)
    if x.dtype.is_float or fits:
        return _reduced(t, "ReduceSum", x, axes, keepdims)
    if x.dtype.bits < 64 or not x.type.size:
        return _reduced(t, "ReduceSum", x.to(I64), axes, keepdims).to(x.dtype)
    for axis in chosen:
        x = t.cumsum(x, axis)[(*[slice(None)] * axis, slice(-1, None))]
    return x if keepdims else t.squeeze(x, chosen)


_reduction("reduce_prod", "ReduceProd")
_reduction("reduce_mean", "ReduceMean")
_reduction("reduce_l1", "ReduceL1")
_reduction("reduce_l2", "ReduceL2")
_reduction("reduce_sum_square", "ReduceSumSquare")
_reduction("reduce_log_sum", "ReduceLogSum")
_reduction("reduce_log_sum_exp", "ReduceLogSumExp")


def _extreme(name: str, op: str) -> None:
    def reduced(t: Onnx, x: Value, axes: Ints | None, keepdims: bool) -> Value:
        if x.dtype == BOOL or (x.dtype.is_integer and x.dtype.bits == 16):
            return t.call(name, x.to(I32), axes, keepdims)[0].to(x.dtype)
        y = _reduced(t, op, x, axes, keepdims)
        # It says nothing of NaN.
        return t.where(t.reduce_any(t.isnan(x), axes, keepdims), math.nan, y) if x.nonfinite else y

    entry[name] = reduced


_extreme("reduce_max", "ReduceMax")
_extreme("reduce_min", "ReduceMin")


@entry
def cumsum(t: Onnx, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    if x.dtype.is_integer and x.dtype.bits < 32:
        return t.cumsum(x.to(I32), axis, exclusive, reverse).to(x.dtype)
    return t.node("CumSum", x, t.constant(axis), exclusive=exclusive, reverse=reverse)


@entry
def softmax(t: Onnx, x: Value, axis: int) -> Value:
    return t.node("Softmax", x, axis=axis)


@entry
def log_softmax(t: Onnx, x: Value, axis: int) -> Value:
    return t.node("LogSoftmax", x, axis=axis)


@entry
def hardmax(t: Onnx, x: Value, axis: int) -> Value:
    need(not x.nonfinite)
    return t.node("Hardmax", x, axis=axis)


def _position(name: str, op: str) -> None:
    def found(
        t: Onnx, x: Value, axis: int | None, keepdims: bool, select_last_index: bool
    ) -> Value:
        need(axis is not None and (x.dtype.is_float or x.dtype.bits >= 32))
        y = t.node(op, x, axis=axis, keepdims=keepdims, select_last_index=select_last_index)
        if not x.nonfinite:
            return y
        is_nan = t.isnan(x)
        of_nan = t.argmax(is_nan, axis, keepdims, select_last_index)
        return t.where(t.reduce_any(is_nan, axis, keepdims), of_nan, y)

    entry[name] = found


_position("argmax", "ArgMax")
_position("argmin", "ArgMin")


@entry
def top_k(t: Onnx, x: Value, k: int, axis: int, largest: bool) -> list[Value]:
    def first(keys: Value, count: int) -> list[Value]:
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


def _for_each_channel(t: Onnx, x: Value, values: Value | None, absent: float) -> Value:
    if values is None:
        return ones(t, x, [x.shape[1]], absent)
    return values if values.rank else t.broadcast(values, [x.shape[1]])


@entry
def batch_norm(
    t: Onnx, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    parameters = (_for_each_channel(t, x, each, 0) for each in (scale, bias, mean, variance))
    return t.node("BatchNormalization", x, *parameters, epsilon=epsilon)


def _normalised_shape(x: Value, axis: int, *parameters: Value | None) -> Sequence[int]:
    need(x.dtype != F64)  # the statistics would be in f32
    need(all(each.shape == x.shape[axis:] for each in parameters if each))
    return x.shape[axis:]


@entry
def layer_norm(
    t: Onnx, x: Value, scale: Value | None, bias: Value | None, axis: int, epsilon: float
) -> Value:
    shape = _normalised_shape(x, axis, scale, bias)
    scale = scale or ones(t, x, shape)
    return t.node("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)


@entry
def rms_norm(t: Onnx, x: Value, scale: Value | None, axis: int, epsilon: float) -> Value:
    shape = _normalised_shape(x, axis, scale)
    return t.node("RMSNormalization", x, scale or ones(t, x, shape), axis=axis, epsilon=epsilon)


@entry
def instance_norm(
    t: Onnx, x: Value, scale: Value | None, bias: Value | None, epsilon: float
) -> Value:
    parameters = _for_each_channel(t, x, scale, 1), _for_each_channel(t, x, bias, 0)
    return t.node("InstanceNormalization", x, *parameters, epsilon=epsilon)


@entry
def lrn(t: Onnx, x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    need(x.rank == 4 and size % 2 and alpha > 0 and beta > 0)  # all that runtimes take
    return t.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)


@entry
def matmul(t: Onnx, a: Value, b: Value) -> Value:
    if a.dtype.is_integer and a.dtype.bits == 16:
        return (a.to(I32) @ b.to(I32)).to(a.dtype)
    return t.node("MatMul" if a.dtype == t.result.dtype else "MatMulInteger", a, b)


@entry
def gemm(
    t: Onnx,
    a: Value,
    b: Value,
    c: Value | None,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Value:
    need(a.dtype.is_float)
    attributes = {"alpha": alpha, "beta": beta, "transA": trans_a, "transB": trans_b}
    return t.node("Gemm", a, b, c if beta else None, **attributes)


@entry
def matmul_integer(
    t: Onnx, a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None
) -> Value:
    need(not a_zero_point or (a_zero_point.dtype == a.dtype and not a_zero_point.rank))
    is_plain = b_zero_point and b_zero_point.shape in ((), b.shape[1:]) and b_zero_point.rank < 2
    need(not b_zero_point or (is_plain and b_zero_point.dtype == b.dtype))
    return t.node("MatMulInteger", a, b, a_zero_point, b_zero_point)


@entry
def einsum(t: Onnx, operands: Sequence[Value], equation: str) -> Value:
    """With a letter for every axis: its `...` must have one rank, and cannot be summed."""
    inputs, output = labelled(equation, [each.type for each in operands])
    extents: dict[Label, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        extents |= {k: n for k, n in zip(labels, x.shape, strict=True) if extents.get(k, 1) == 1}
    need(len(extents) <= 26, "an einsum of over 26 axes")
    if t.result.dtype.is_integer:  # its sums may saturate
        terms = math.prod(int(n) for label, n in extents.items() if label not in output)
        most = (min(t.result.dtype.highest, 2**53) / max(terms, 1)) ** (1 / len(operands))
        need(all(x.is_within(-most, most) for x in operands), "an einsum that may overflow")
    letters = dict(zip(extents, string.ascii_lowercase, strict=False))
    shapes = [tuple(extents[label] for label in labels) for labels in inputs]
    whole = (
        x if x.shape == s else t.broadcast(x, s) for x, s in zip(operands, shapes, strict=True)
    )
    *left, right = ("".join(map(letters.__getitem__, labels)) for labels in (*inputs, output))
    return t.node("Einsum", *whole, equation=f"{','.join(left)}->{right}")


@entry
def attention(
    t: Onnx,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    causal: bool,
    scale: float | None,
    offset: Value | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Value:
    need(q.rank == k.rank == v.rank == 4 and q.dtype != F64 and (scale is None or scale > 0))
    need(q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2] and q.shape[1] >= k.shape[1])
    need(not (q.nonfinite or k.nonfinite or v.nonfinite))
    attributes = {"scale": scale, "softcap": softcap}
    if not (mask or offset or window):
        return t.node("Attention", q, k, v, is_causal=causal, **attributes)
    hidden = whole_mask(q, k, mask, causal, offset, window)
    assert hidden
    need(not softcap and hidden.dtype in (BOOL, q.dtype))  # its order of the two has changed
    leading = hidden.shape[:-2]
    hidden = t.broadcast(hidden, [*leading, q.shape[-2], k.shape[-2]])
    y = t.node("Attention", q, k, v, hidden, **attributes)
    if hidden.dtype != BOOL and not hidden.nonfinite:
        return y
    seen = hidden if hidden.dtype == BOOL else t.not_equal(hidden, -math.inf)
    return t.where(t.reduce_any(seen, -1, True), y, 0)  # it says nothing of a row with no key
