"""Reductions, ranking, norms, products and attention."""

import math
from collections.abc import Sequence

from opspec_lowering.emit import guards
from opspec_lowering.emit.torch.source import Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import BOOL, I64, U8
from opspec_lowering.graph.pruning import find_read_names
from opspec_lowering.ops.attention import join_masks, may_see_no_key, repeat_heads
from opspec_lowering.ops.indexing import as_index, clamp_to_i32
from opspec_lowering.ops.losses import put_classes_second
from opspec_lowering.ops.record import need
from opspec_lowering.ops.rules import normalize_axes, replace_item, transpose_matrices
from opspec_lowering.ops.tensor import Tensor, along


def _kept(x: Tensor) -> object:
    """The `dtype` of a sum, which makes integers i64 unless it is told."""
    return x.dtype if x.dtype.is_integer else None


def _define_reduction(name: str, function: str) -> None:
    def reduced(t: Torch, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
        need(name != "reduce_mean" or x.dtype.is_float)
        x = x.to(BOOL) if t.result.dtype == BOOL and x.dtype == U8 else x  # or it would give u8
        dtype = _kept(x) if name == "reduce_sum" else None
        return t.python(
            function, x, dim=normalize_axes(axes, x.rank), keepdim=keepdims, dtype=dtype
        )

    entry[name] = reduced


_define_reduction("reduce_sum", "torch.sum")
_define_reduction("reduce_mean", "torch.mean")
_define_reduction("reduce_any", "torch.any")
_define_reduction("reduce_all", "torch.all")
_define_reduction("reduce_l2", "torch.linalg.vector_norm")
_define_reduction("reduce_log_sum_exp", "torch.logsumexp")


def _define_extreme(name: str, function: str) -> None:
    def reduced(t: Torch, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
        chosen = normalize_axes(axes, x.rank)
        if not t.is_differentiated or guards.has_clear_order(x, chosen, 1, function == "max"):
            return t.python(f"torch.a{function}", x, dim=chosen, keepdim=keepdims)
        # Its gradient is shared among equal elements. This one's goes to the first, as ours does.
        for axis in sorted(chosen, reverse=True):
            type_ = TensorType(x.dtype, replace_item(x.shape, axis, 1))
            x = t.line(t.spell_call(f"torch.{function}", x, axis, keepdim=True) + "[0]", type_)
        return x.reshape(t.result.shape)

    entry[name] = reduced


_define_extreme("reduce_max", "max")
_define_extreme("reduce_min", "min")


@entry
def reduce_l1(t: Torch, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    need(x.dtype.is_float)
    return t.python("torch.linalg.vector_norm", x, 1, normalize_axes(axes, x.rank), keepdims)


@entry
def reduce_prod(t: Torch, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    y = x.wide()
    for axis in normalize_axes(axes, x.rank):
        type_ = TensorType(y.dtype, (*y.shape[:axis], 1, *y.shape[axis + 1 :]))
        y = t.python("torch.prod", y, axis, type=type_, keepdim=True, dtype=_kept(x))
    return y.reshape(t.result.shape).to(x.dtype)


@entry
def cumsum(t: Torch, x: Tensor, axis: int) -> Tensor:
    return t.python("torch.cumsum", x, axis, dtype=_kept(x))


@entry
def cumprod(t: Torch, x: Tensor, axis: int) -> Tensor:
    a = x.wide()  # on a GPU it rounds after each step
    return t.python("torch.cumprod", a, axis, type=a.type, dtype=_kept(x)).to(x.dtype)


@entry
def softmax(t: Torch, x: Tensor, axis: int) -> Tensor:
    return t.python("torch.softmax", x, axis)


@entry
def log_softmax(t: Torch, x: Tensor, axis: int) -> Tensor:
    return t.python("torch.log_softmax", x, axis)


@entry
def cross_entropy(
    t: Torch,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    axis: int,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Tensor:
    need(x.size)
    a = put_classes_second(x.wide(), axis)  # it rounds after each step
    labels, ignore_index = guards.ignore_stray_labels(labels, x.shape[axis], ignore_index)
    y = t.python(
        "F.cross_entropy",
        a,
        as_index(labels),
        None if weight is None else weight.to(a.dtype),
        type=TensorType(a.dtype, t.result.shape),
        ignore_index=clamp_to_i32(ignore_index),
        reduction=reduction,
        label_smoothing=label_smoothing or None,
    )
    return y.to(x.dtype)


def _define_position(name: str) -> None:
    def found(t: Torch, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
        need(x.dtype != BOOL)
        return t.python(f"torch.{name}", x, axis, keepdims)

    entry[name] = found


_define_position("argmax")
_define_position("argmin")


def _sort(t: Torch, x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    code = t.spell_call("torch.sort", x, dim=axis, descending=descending, stable=True)
    return t.lines(code, [x.type, TensorType(I64, x.shape)])


@entry
def sort(t: Torch, x: Tensor, axis: int, descending: bool) -> Tensor:
    return _sort(t, x, axis, descending)[0]


@entry
def argsort(t: Torch, x: Tensor, axis: int, descending: bool) -> Tensor:
    return _sort(t, x, axis, descending)[1]


@entry
def top_k(t: Torch, x: Tensor, k: int, axis: int, largest: bool) -> list[Tensor]:
    """topk promises no order of ties. Where that matters, the indices are a stable sort's."""
    node = t.frame.node
    read = find_read_names(t.graph.nodes) | {y.name for y in t.graph.outputs.values()}
    gives_only_values = (
        node.op == "top_k" and node in t.graph.nodes and node.results[1].name not in read
    )
    if (gives_only_values and not t.is_differentiated) or guards.has_clear_order(
        x, [axis], k, largest
    ):
        return t.lines(t.spell_call("torch.topk", x, k, axis, largest), t.results)
    order = t.argsort(x, axis, largest)[along(axis % x.rank, slice(k))]
    return [t.python("torch.gather", x, axis, order), order]


def _channel_vectors(t: Torch, x: Tensor, *parameters: Tensor | None) -> list[Tensor | None]:
    return [p if p is None or p.rank else t.broadcast(p, [x.shape[1]]) for p in parameters]


@entry
def batch_norm(
    t: Torch, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    need(epsilon > 0)
    parameters = _channel_vectors(t, x, mean, variance, scale, bias)
    return t.python("F.batch_norm", x, *parameters, eps=epsilon)


@entry
def layer_norm(
    t: Torch, x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    need(all(each.shape == x.shape[axis:] for each in (scale, bias) if each is not None))
    return t.python("F.layer_norm", x, x.shape[axis:], scale, bias, epsilon)


@entry
def rms_norm(t: Torch, x: Tensor, scale: Tensor | None, axis: int, epsilon: float) -> Tensor:
    need(scale is None or scale.shape == x.shape[axis:])
    return t.python("F.rms_norm", x, x.shape[axis:], scale, epsilon)


@entry
def instance_norm(
    t: Torch, x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    need(math.prod(x.shape[2:]) > 1 and epsilon > 0)
    weight, shift = _channel_vectors(t, x, scale, bias)
    return t.python("F.instance_norm", x, weight=weight, bias=shift, eps=epsilon)


@entry
def group_norm(
    t: Torch, x: Tensor, scale: Tensor | None, bias: Tensor | None, groups: int, epsilon: float
) -> Tensor:
    need(x.size > groups)
    return t.python("F.group_norm", x, groups, *_channel_vectors(t, x, scale, bias), epsilon)


@entry
def lrn(t: Torch, x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    need(x.rank >= 3 and size % 2)  # its even window reaches further down than up
    return t.python("F.local_response_norm", x, size, alpha, beta, bias)


@entry
def matmul(t: Torch, a: Tensor, b: Tensor) -> Tensor:
    need(a.dtype == t.result.dtype)
    return t.line(f"{a.value} @ {b.value}")


@entry
def gemm(
    t: Torch,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Tensor:
    need(c is not None and beta and a.dtype.is_float)
    need(alpha)  # with 0 it reads neither matrix
    operands = transpose_matrices(a) if trans_a else a, transpose_matrices(b) if trans_b else b
    return t.python("torch.addmm", c, *operands, beta=beta, alpha=alpha)


@entry
def einsum(t: Torch, operands: Sequence[Tensor], equation: str) -> Tensor:
    # Of three operands or more, it rounds each partial product.
    wide = operands if len(operands) <= 2 else [each.wide() for each in operands]
    dtype = wide[0].dtype
    code = t.spell_call("torch.einsum", equation, *wide)
    code += f".to({t.spell(dtype)})" if dtype.is_integer else ""
    return t.line(code, TensorType(dtype, t.result.shape)).to(t.result.dtype)


@entry
def attention(
    t: Torch,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    offset: Tensor | None = None,
    window: int | None = None,
) -> Tensor:
    need(mask is None or mask.dtype in (BOOL, q.dtype))
    need(q.is_finite() and k.is_finite() and v.is_finite())  # it adds a mask, which leaves NaN
    batch = t.result.shape[:-2]
    is_grouped = q.rank == 4 and q.shape[:2] == batch and k.shape[:-2] == v.shape[:-2]
    is_grouped = is_grouped and k.rank == 4 and k.shape[0] == batch[0] and k.shape[1] < batch[1]
    operands = [q, k, v]
    if not is_grouped:
        repeated = (repeat_heads(x, q) for x in operands)
        operands = [
            x if x.shape[:-2] == batch else t.broadcast(x, batch + x.shape[-2:]) for x in repeated
        ]
    hidden = None
    if may_see_no_key(mask, offset, window):
        hidden = join_masks(q, k, mask, causal, offset, window)
    return t.python(
        "F.scaled_dot_product_attention",
        *operands,
        attn_mask=None
        if hidden is None
        else hidden.reshape((1, 1, *hidden.shape)[min(hidden.rank, 2) :]),
        is_causal=(causal and hidden is None) or None,
        scale=scale,
        enable_gqa=is_grouped or None,
    )
