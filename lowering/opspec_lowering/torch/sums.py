"""Reductions, ranking, norms, products and attention."""

import math
from collections.abc import Sequence

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import BOOL, I64
from opspec_lowering.linalg.ops.rules import axes_of
from opspec_lowering.torch.source import Torch, entry
from opspec_lowering.translation import Value, need
from opspec_lowering.translation.formulas.movement import along
from opspec_lowering.translation.formulas.sums import for_each_head, transposed, whole_mask


def _kept(x: Value) -> object:
    """The `dtype` of a sum, which makes integers i64 unless it is told."""
    return x.dtype if x.dtype.is_integer else None


def _reduction(name: str, function: str) -> None:
    def reduced(t: Torch, x: Value, axes: Ints | None, keepdims: bool) -> Value:
        need(name != "reduce_mean" or x.dtype.is_float)
        x = x.to(BOOL) if t.result.dtype == BOOL else x
        dtype = _kept(x) if name == "reduce_sum" else None
        return t.python(function, x, dim=axes_of(axes, x.rank), keepdim=keepdims, dtype=dtype)

    entry[name] = reduced


_reduction("reduce_sum", "torch.sum")
_reduction("reduce_mean", "torch.mean")
_reduction("reduce_max", "torch.amax")
_reduction("reduce_min", "torch.amin")
_reduction("reduce_any", "torch.any")
_reduction("reduce_all", "torch.all")
_reduction("reduce_l2", "torch.linalg.vector_norm")


@entry
def reduce_log_sum_exp(t: Torch, x: Value, axes: Ints | None, keepdims: bool) -> Value:
    type_ = TensorType(x.dtype.working, t.result.shape)  # it rounds after each step
    y = t.python("torch.logsumexp", x.wide(), axes_of(axes, x.rank), keepdims, type=type_)
    return y.to(x.dtype)


@entry
def reduce_prod(t: Torch, x: Value, axes: Ints | None, keepdims: bool) -> Value:
    y = x.wide()
    for axis in axes_of(axes, x.rank):
        type_ = TensorType(y.dtype, (*y.shape[:axis], 1, *y.shape[axis + 1 :]))
        y = t.python("torch.prod", y, axis, type=type_, keepdim=True, dtype=_kept(x))
    return t.reshape(y, t.result.shape).to(x.dtype)


@entry
def cumsum(t: Torch, x: Value, axis: int) -> Value:
    return t.python("torch.cumsum", x, axis, dtype=_kept(x))


@entry
def softmax(t: Torch, x: Value, axis: int) -> Value:
    return t.python("torch.softmax", x, axis)


@entry
def log_softmax(t: Torch, x: Value, axis: int) -> Value:
    return t.python("torch.log_softmax", x, axis)


def _position(name: str) -> None:
    def found(t: Torch, x: Value, axis: int | None, keepdims: bool) -> Value:
        need(axis is not None and x.dtype != BOOL)
        return t.python(f"torch.{name}", x, axis, keepdims)

    entry[name] = found


_position("argmax")
_position("argmin")


def _sorted(t: Torch, x: Value, axis: int, descending: bool) -> list[Value]:
    code = t.called("torch.sort", x, dim=axis, descending=descending, stable=True)
    return t.lines(code, [x.type, TensorType(I64, x.shape)])


@entry
def sort(t: Torch, x: Value, axis: int, descending: bool) -> Value:
    return _sorted(t, x, axis, descending)[0]


@entry
def argsort(t: Torch, x: Value, axis: int, descending: bool) -> Value:
    return _sorted(t, x, axis, descending)[1]


@entry
def top_k(t: Torch, x: Value, k: int, axis: int, largest: bool) -> list[Value]:
    """topk promises no order of ties, so the indices are a stable sort's."""
    values, _ = t.lines(t.called("torch.topk", x, k, axis, largest), t.results)
    return [values, _sorted(t, x, axis, largest)[1][along(axis % x.rank, slice(k))]]


def _channel_vectors(t: Torch, x: Value, *parameters: Value | None) -> list[Value | None]:
    return [p if not p or p.rank else t.broadcast(p, [x.shape[1]]) for p in parameters]


@entry
def batch_norm(
    t: Torch, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    need(epsilon > 0)
    parameters = _channel_vectors(t, x, mean, variance, scale, bias)
    return t.python("F.batch_norm", x, *parameters, eps=epsilon)


@entry
def layer_norm(
    t: Torch, x: Value, scale: Value | None, bias: Value | None, axis: int, epsilon: float
) -> Value:
    need(all(each.shape == x.shape[axis:] for each in (scale, bias) if each))
    return t.python("F.layer_norm", x, x.shape[axis:], scale, bias, epsilon)


@entry
def rms_norm(t: Torch, x: Value, scale: Value | None, axis: int, epsilon: float) -> Value:
    need(not scale or scale.shape == x.shape[axis:])
    return t.python("F.rms_norm", x, x.shape[axis:], scale, epsilon)


@entry
def instance_norm(
    t: Torch, x: Value, scale: Value | None, bias: Value | None, epsilon: float
) -> Value:
    need(math.prod(x.shape[2:]) > 1 and epsilon > 0)
    weight, shift = _channel_vectors(t, x, scale, bias)
    return t.python("F.instance_norm", x, weight=weight, bias=shift, eps=epsilon)


@entry
def group_norm(
    t: Torch, x: Value, scale: Value | None, bias: Value | None, groups: int, epsilon: float
) -> Value:
    need(x.type.size > groups)
    return t.python("F.group_norm", x, groups, *_channel_vectors(t, x, scale, bias), epsilon)


@entry
def lrn(t: Torch, x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    need(x.rank >= 3 and size % 2)  # its even window reaches further down than up
    a = x.wide()  # it rounds after each step
    return t.python("F.local_response_norm", a, size, alpha, beta, bias, type=a.type).to(x.dtype)


@entry
def matmul(t: Torch, a: Value, b: Value) -> Value:
    need(a.dtype == t.result.dtype)
    return t.line(f"{a} @ {b}")


@entry
def gemm(
    t: Torch,
    a: Value,
    b: Value,
    c: Value | None,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Value:
    need(c and beta and alpha and a.dtype.is_float)  # with an alpha of 0 it reads neither matrix
    operands = transposed(a, trans_a), transposed(b, trans_b)
    return t.python("torch.addmm", c, *operands, beta=beta, alpha=alpha)


@entry
def einsum(t: Torch, operands: Sequence[Value], equation: str) -> Value:
    # Of three operands or more, it rounds each partial product.
    wide = operands if len(operands) <= 2 else [each.wide() for each in operands]
    dtype = wide[0].dtype
    code = t.called("torch.einsum", equation, *wide)
    code += f".to({t.shown(dtype)})" if dtype.is_integer else ""
    return t.line(code, TensorType(dtype, t.result.shape)).to(t.result.dtype)


@entry
def attention(
    t: Torch,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    causal: bool,
    scale: float | None,
    offset: Value | None = None,
    window: int | None = None,
) -> Value:
    need(not (q.nonfinite or k.nonfinite or v.nonfinite))  # it adds a mask, which leaves NaN
    need(not mask or mask.dtype in (BOOL, q.dtype))
    batch = t.result.shape[:-2]
    is_grouped = q.rank == 4 and q.shape[:2] == batch and k.shape[:-2] == v.shape[:-2]
    is_grouped = is_grouped and k.rank == 4 and k.shape[0] == batch[0] and k.shape[1] < batch[1]
    operands = [q, k, v]
    if not is_grouped:
        repeated = (for_each_head(x, q) for x in operands)
        operands = [
            x if x.shape[:-2] == batch else t.broadcast(x, batch + x.shape[-2:]) for x in repeated
        ]
    hidden = whole_mask(q, k, mask, causal, offset, window) if mask or offset or window else None
    return t.python(
        "F.scaled_dot_product_attention",
        *operands,
        attn_mask=hidden and t.unsqueeze(hidden, range(2 - hidden.rank)),
        is_causal=(causal and not hidden) or None,
        scale=scale,
        enable_gqa=is_grouped or None,
    )
