"""Matrix products and attention."""

from collections.abc import Sequence
from typing import Any

from opspec.frontends.torch.aten.call import Call, Random, Term
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph.dtypes import BOOL, F32, I64
from opspec_lowering.graph.errors import require


@aten("matmul", "mm", "bmm", "mv", "dot", "vdot", "mm.dtype", "bmm.dtype", "_int_mm")
def matmul(t: Call, a: Term, b: Term, *_: Any) -> Term:
    return t.ops.matmul(a, b, out=None if a.dtype == t.dtype else t.dtype)


@aten("linear")
def linear(t: Call, x: Term, weight: Term, bias: Term) -> Term:
    if bias is None or bias.rank > 1 or weight.rank == 1 or not t.dtype.is_float:
        y = t.ops.matmul(x, t.ops.transpose(weight) if weight.rank == 2 else weight)
        return y if bias is None else y + t.cast(bias)
    rows = x.reshape([t.results[0].size // t.shape[-1], x.shape[-1]])
    return t.ops.gemm(rows, weight, bias, trans_b=True).reshape(t.shape)


@aten("addmm")
def addmm(t: Call, c: Term, a: Term, b: Term, beta: float, alpha: float) -> Term:
    if t.dtype.is_float:
        return t.ops.gemm(a, b, c, alpha, beta)
    return add_product(t, c, a, b, beta, alpha)


@aten("baddbmm", "addmv")
def add_product(t: Call, c: Term, a: Term, b: Term, beta: float, alpha: float) -> Term:
    return _add_scaled(t, c, t.ops.matmul(a, b), beta, alpha)


@aten("addbmm")
def add_products(t: Call, c: Term, a: Term, b: Term, beta: float, alpha: float) -> Term:
    """PyTorch scales and rounds each product before it adds that to the others."""
    products = _add_scaled(t, c, t.ops.matmul(a, b), 0, alpha)
    return _add_scaled(t, c, t.ops.reduce_sum(products, 0), beta, 1)


@aten("bilinear")
def bilinear(t: Call, a: Term, b: Term, weight: Term, bias: Term) -> Term:
    y = t.ops.einsum([t.ops.einsum([a, weight], "...i,oij->...oj"), b], "...oj,...j->...o")
    return y if bias is None else y + bias


def _add_scaled(t: Call, c: Term, product: Term, beta: float, alpha: float) -> Term:
    product = product if alpha == 1 else product * t.cast(alpha)
    if beta == 0:  # then c is not read, and may hold NaN
        return product
    return product + (t.cast(c) if beta == 1 else t.cast(c) * t.cast(beta))


@aten("_scaled_mm")
def scaled_mm(t: Call, a: Term, b: Term, a_scale: Term, b_scale: Term, bias: Term, *_: Any) -> Term:
    y = t.ops.matmul(a, b, out=F32) * a_scale * b_scale
    return y if bias is None else y + t.cast(bias, F32)


@aten("_grouped_mm")
def grouped_mm(t: Call, a: Term, b: Term, ends: Term, bias: Term, *_: Any) -> Term:
    """`ends` cut the rows of a, the columns of b, or else the axis that is summed over."""
    ops, ranks = t.ops, (a.rank, b.rank)
    require(bias is None, "PyTorch has no kernel of it with a bias")
    if ends is None:
        return ops.matmul(a, b)
    places = t.iota([{(2, 3): a.shape[0], (3, 2): b.shape[-1], (2, 2): b.shape[0]}[ranks], 1])
    groups = ops.reduce_sum(t.cast(places >= t.cast(ends, I64), I64), -1)
    if ranks == (2, 2):
        is_own = ops.unsqueeze(ops.one_hot(groups, ends.shape[0], 0, BOOL), 1)
        return ops.matmul(ops.where(is_own, a, 0), b)
    chosen = t.broadcast(ops.unsqueeze(groups, -1) if ranks[0] == 2 else groups, [1, *t.shape])
    return ops.gather_elements(ops.matmul(a, b), chosen)


def _is_one_product(equation: str, operands: Sequence[Any], *_: Any) -> bool:
    """Else PyTorch rounds between steps, or broadcasts an axis that has a letter."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if len(operands) != 2 or not arrow or "." in equation:
        return False
    left, right = terms.split(",")
    named = [*zip(left + right, (*operands[0].shape, *operands[1].shape), strict=True)]
    return len(set(named)) == len(dict(named)) and set(left) ^ set(right) <= set(result)


@aten("einsum", takes=_is_one_product)
def einsum(t: Call, equation: str, operands: Sequence[Term], *_: Any) -> Term:
    return t.ops.einsum([t.cast(x) for x in operands], equation.replace(" ", ""))


@aten("scaled_dot_product_attention")
def attention(
    t: Call, q: Term, k: Term, v: Term, mask: Term, dropout: float, causal: bool, *others: Any
) -> Term:
    if dropout:
        raise Random("attention with dropout")
    scale, _ = others
    return t.ops.attention(q, k, v, mask, causal, scale)
