"""Reductions of axes and of windows."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opspec.frontends.mlir.translation import Translation
from opspec.frontends.stablehlo.ops.shapes import list_others, pad, permute
from opspec.frontends.stablehlo.regions import (
    is_associative,
    list_dtypes,
    map_region,
    name_combiners,
    trace_region,
)
from opspec.frontends.stablehlo.table import Ints, stablehlo, strip_broadcast
from opspec.program import limits
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I64, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.ops import Trait, has_trait
from opspec_lowering.ops.tensor import Tensor, as_tuple

_REDUCERS = {"add": "reduce_sum", "multiply": "reduce_prod"}
_REDUCERS |= {"maximum": "reduce_max", "minimum": "reduce_min"}
Tensors = Sequence[Tensor]


def choose_accumulator(t: Translation, dtype: DType) -> DType | None:
    """StableHLO adds up in the result's own dtype."""
    return dtype if dtype.is_float and dtype.bits >= 16 and not t.has_wide_sums else None


def _split_operands(t: Translation, operands: Tensors) -> tuple[Tensors, Tensors]:
    """The tensors and their first values, in the dtypes of the region."""
    wide = [x.to(dtype) for x, dtype in zip(operands, list_dtypes(t.op.body), strict=True)]
    return wide[: len(wide) // 2], wide[len(wide) // 2 :]


@stablehlo("reduce")
def _reduce(t: Translation, *operands: Tensor, dimensions: Ints) -> list[Tensor]:
    return _reduce_axes(t, *_split_operands(t, operands), sorted(dimensions))


def _reduce_axes(t: Translation, xs: Tensors, firsts: Tensors, axes: Ints) -> list[Tensor]:
    block, names = t.op.body, name_combiners(t, t.op.body)
    if all(name in _REDUCERS for name in names):
        return [_reduce_by_name(t, *each, axes) for each in zip(names, xs, firsts, strict=True)]
    others = list_others(xs[0].rank, axes)
    shape, length = [xs[0].shape[n] for n in others], math.prod(xs[0].shape[n] for n in axes)
    start = [t.broadcast(first, shape) for first in firsts]
    if not length:
        return start
    formulas, nodes = trace_region(t, block, "aibj" if len(xs) == 2 else ["x"] * 2 * len(xs))
    if found := _find_extreme(t, formulas, xs, firsts, axes):
        return found
    rows = [permute(x, [*axes, *others]).reshape([length, *shape]) for x in xs]
    floats = (node for node in nodes if node.results[0].type.dtype.is_float)
    if all(has_trait(node.op, Trait.SELECTION) for node in floats):
        ys = map_region(t, block, [*start, *_fold_pairs(t, partial(map_region, t, block), rows)])
    else:  # one after another, they lose most to rounding
        ys = list(as_tuple(t.ops.scan(lambda *each: map_region(t, block, each), start, rows)))
    if length == 1 or is_associative(t, block):
        return ys
    why = "has a region that is not associative, and may apply it in any order"
    return [t.leave_open(y, t.ops.literal(True, BOOL), why) for y in ys]


def _reduce_by_name(t: Translation, name: str, x: Tensor, first: Tensor, axes: Ints) -> Tensor:
    dtypes = {"accumulate": choose_accumulator(t, x.dtype), "out": x.dtype}
    y = t.ops.call(_REDUCERS[name], x, axes, **(dtypes if name in ("add", "multiply") else {}))
    return y if _is_identity(t, name, first) else t.ops.call(name, first, y)  # type: ignore[no-any-return]


def _is_identity(t: Translation, name: str, x: Tensor) -> bool:
    low, high = (-math.inf, math.inf) if x.dtype.has_infinity else (x.dtype.lowest, x.dtype.highest)
    return t.find_number(x) == {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[name]


def _fold_pairs(t: Translation, combine: Callable[[Tensors], Tensors], rows: Tensors) -> Tensors:
    """Combines neighbours along the first axis, in their order, until one is left."""
    while (length := rows[0].shape[0]) > 1:
        made = combine([*(x[: length - 1 : 2] for x in rows), *(x[1::2] for x in rows)])
        pairs = zip(made, rows, strict=True)
        rows = [t.ops.concat([y, x[-1:]]) if length % 2 else y for y, x in pairs]
    return [x[0] for x in rows]


def _find_extreme(
    t: Translation, formulas: list[str], xs: Tensors, firsts: Tensors, axes: Ints
) -> list[Tensor] | None:
    """JAX's argmax and argmin: a reduction of the values and of an iota."""
    if len(xs) != 2 or len(axes) != 1 or t.find_number(firsts[1]) != 0:
        return None
    iota = t.find_maker(line := strip_broadcast(t, xs[1]))
    if not iota or iota.op != "iota" or line.shape[0] != xs[1].shape[axes[0]]:
        return None
    for comparison, name in (("greater", "maximum"), ("less", "minimum")):
        is_nan = "isnan(a)" if xs[0].dtype.is_float else "not_equal(a, a)"
        wins = f"bitwise_or({', '.join(sorted([f'{comparison}(a, b)', is_nan]))})"
        is_first = f"bitwise_or(bitwise_and(equal(a, b), less(i, j)), {wins})"
        is_same = formulas == [f"where({wins}, a, b)", f"where({is_first}, i, j)"]
        if is_same and line.rank == xs[1].rank - axes[0] and _is_identity(t, name, firsts[0]):
            place = t.ops.call(f"arg{name[:3]}", xs[0], axes[0]).to(xs[1].dtype)
            return [t.ops.call(_REDUCERS[name], xs[0], axes), place]
    return None


@stablehlo("reduce_window")
def _reduce_window(
    t: Translation,
    *operands: Tensor,
    window_dimensions: Ints,
    window_strides: Sequence[int] = (),
    base_dilations: Sequence[int] = (),
    window_dilations: Sequence[int] = (),
    padding: Sequence[Ints] = (),
) -> list[Tensor]:
    (xs, firsts), sizes = _split_operands(t, operands), window_dimensions
    sides, gaps = padding or [[0, 0]] * len(sizes), [n - 1 for n in base_dilations]
    is_dense = {*window_strides, *base_dilations, *window_dilations} <= {1}
    is_sum = name_combiners(t, t.op.body) == ["add"] and _is_identity(t, "add", firsts[0])
    if is_dense and is_sum and (y := _find_running_sum(t, xs[0], sizes, sides)) is not None:
        return [y]
    padded = (pad(t, x, first, sides, gaps) for x, first in zip(xs, firsts, strict=True))
    windows = [_cut_windows(t, x, sizes, window_strides, window_dilations) for x in padded]
    return _reduce_axes(t, windows, firsts, [0])


def _find_running_sum(
    t: Translation, x: Tensor, sizes: Ints, sides: Sequence[Ints]
) -> Tensor | None:
    """JAX's cumsum: a window as long as one axis, which is padded on one side."""
    axes = [axis for axis, size in enumerate(sizes) if size > 1 or any(sides[axis])]
    if len(axes) != 1 or sizes[axis := axes[0]] != x.shape[axis]:
        return None
    if sorted(sides[axis]) != [0, sizes[axis] - 1]:
        return None
    total = choose_accumulator(t, x.dtype)
    return t.ops.cumsum(x, axis, reverse=not sides[axis][0], accumulate=total, out=x.dtype)


def _cut_windows(
    t: Translation, x: Tensor, sizes: Ints, strides: Sequence[int], dilations: Sequence[int] = ()
) -> Tensor:
    """Each window's elements, in their order, along a new first axis."""
    ones = [1] * x.rank
    steps = [*zip(x.shape, sizes, strides or ones, dilations or ones, strict=True)]
    starts = [np.arange(0, n - (size - 1) * gap, stride) for n, size, stride, gap in steps]
    shape = (math.prod(sizes), *map(len, starts))
    require(math.prod(shape) <= limits.MLIR_ELEMENTS, "its windows have too many elements")
    if not math.prod(shape):
        return t.ops.full(TensorType(x.dtype, shape), 0)
    inner: Ints = []  # the axes that run within a window
    for axis, (_, size, stride, gap) in enumerate(steps):
        if size > 1 or stride > 1:
            inner.append(axis + len(inner))
            places = np.arange(size)[:, None] * gap + starts[axis]
            x = t.ops.gather(x, t.ops.constant(places), inner[-1])
    return permute(x, [*inner, *list_others(x.rank, inner)]).reshape(shape)


@stablehlo("select_and_scatter")
def _select_and_scatter(
    t: Translation,
    x: Tensor,
    source: Tensor,
    first: Tensor,
    *,
    window_dimensions: Ints,
    window_strides: Sequence[int] = (),
    padding: Sequence[Ints] = (),
) -> Tensor:
    ops, ((select,), (scatter,)) = t.ops, t.op.regions
    require(name_combiners(t, scatter) in (["add"], ["maximum"]), "it must add up its source")

    def cut(whole: Tensor, outside: int) -> Tensor:
        padded = pad(t, whole, ops.literal(outside, whole.dtype), padding or [[0, 0]] * x.rank, [])
        return _cut_windows(t, padded, window_dimensions, window_strides)

    def choose(pair: Tensors) -> Tensors:
        a, i, b, j = pair
        (keeps,) = map_region(t, select, [a, b])
        if np.any(padding):  # which is never chosen
            keeps = (j == x.size) | ((i != x.size) & keeps)
        return [ops.where(keeps, a, b), ops.where(keeps, i, j)]

    places = cut(ops.iota(TensorType(I64, (x.size,))).reshape(x.shape), x.size)
    _, chosen = _fold_pairs(t, choose, [cut(x, 0), places])
    # Each window writes to all of its places, so that a choice in doubt bears on those alone.
    is_sum = name_combiners(t, scatter) == ["add"]
    shares = ops.where(
        places == chosen, source.to(dtype := t.get_result_dtype()), 0 if is_sum else first
    )
    start = t.broadcast(first.to(dtype), [x.size])
    return ops.scatter_nd(start, places[..., None], shares, "add" if is_sum else "max").reshape(
        x.shape
    )
