"""Reductions that the reference has a bound for: sums, contractions, products and extremes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from opspec.mlir.literals import describe_too_large
from opspec.mlir.machine import Value
from opspec.mlir.ops.flags import read_flags, read_rounding_mode, require_finite
from opspec.mlir.ops.nests import Nest, View
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec.program import limits
from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import add, maximum, minimum, multiply
from opspec.reference.ops.reductions import reduce_prod, reverse_order
from opspec.reference.propagation import select_maxima
from opspec.reference.sums import compute_dot, compute_sum
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.errors import require

_PATCH_ELEMENTS = 1 << 20  # of a window's copy made at a time
_EXTREMES = {"maximumf": True, "maxsi": True, "minimumf": False, "minsi": False}


def match_reduction(nest: Nest, total: str, name: str) -> Value | None:
    """None unless `name` is one op of the total and of terms that do not depend on it."""
    op = nest.body.makers.get(name)
    terms = [each for each in op.operands if each != total] if op else []
    if not op or len(terms) != len(op.operands) - 1 or not nest.reduced(total):
        return None
    type_ = parse_type(op.result_types[0])
    if any(total in nest.depends(each) for each in terms) or type_.bits != type_.held.bits:
        return None
    steps = [op, *filter(None, map(nest.body.makers.get, terms))]
    if any(read_rounding_mode(each) or read_flags(each, "overflowFlags") for each in steps):
        return None  # only running the body can honour these
    y = _match_combiner(nest, total, op, terms)
    return y and require_finite(nest.machine, op, y)


def _match_combiner(nest: Nest, total: str, op: Op, terms: Sequence[str]) -> Value | None:
    kind = op.name.partition(".")[2]
    if kind == "fma" and op.operands[2] == total:
        return _contract(nest, total, terms)
    if kind in ("addf", "addi"):
        product = nest.body.makers.get(terms[0])
        if product and product.name in ("arith.mulf", "arith.muli"):
            return _contract(nest, total, product.operands)
        return _reduce_sum(nest, total, terms[0])
    if kind in _EXTREMES:
        return reduce_extreme(nest, total, terms[0], _EXTREMES[kind])
    return _reduce_product(nest, total, terms[0]) if kind == "mulf" else None


def _find_initial_value(nest: Nest, total: str) -> list[Value]:
    """What the accumulator holds at first, unless that is zero."""
    x = nest.operands[total].bounded
    return [nest.element(total)] if x.error or x.value.any() else []


def _broadcast_view(nest: Nest, total: str, view: View) -> View:
    """The view, with every turn of the reduction's loops."""
    axes = nest.reduced(total)

    def read(array: Array) -> Array:
        seen = view(array)
        shape = [nest.loops[n] if n in axes else extent for n, extent in enumerate(seen.shape)]
        return np.broadcast_to(seen, shape)

    return read


def _reduce_sum(nest: Nest, total: str, term: str) -> Value:
    (x, view), axes, dtype = nest.viewed(term), nest.reduced(total), nest.operands[total].dtype
    read = _broadcast_view(nest, total, view)
    size = read(x.array).size
    require(size <= 16 * limits.MLIR_ELEMENTS, describe_too_large(size))
    length = math.prod(nest.loops[axis] for axis in axes)

    def formula(terms: Bounded, *start: Bounded) -> Bounded:
        def adding(a: Array) -> Array:
            return np.asarray(read(a).sum(axes, a.dtype, keepdims=True))

        y = compute_sum(adding, terms, length, dtype, overlapping=size > terms.value.size)
        return add(y, *start) if start else y

    return nest.machine.step("reduce_sum", formula, x, *_find_initial_value(nest, total))


def _contract(nest: Nest, total: str, factors: Sequence[str]) -> Value:
    makers = [nest.body.makers.get(name) for name in factors]
    if all(op and op.name == "arith.extf" for op in makers):  # as a matrix unit takes them
        factors = [op.operands[0] for op in makers if op]
    (x, left), (w, right) = map(nest.viewed, factors)
    axes, dtype, kept = nest.reduced(total), nest.operands[total].dtype, nest.kept(total)
    length, left = math.prod(nest.loops[axis] for axis in axes), _broadcast_view(nest, total, left)

    def dot(a: Array, b: Array) -> Array:
        return _dot(left(a), right(b), axes, kept)

    def formula(a: Bounded, b: Bounded, *start: Bounded) -> Bounded:
        return compute_dot(dot, a, b, length, dtype, *start)

    return nest.machine.step("einsum", formula, x, w, *_find_initial_value(nest, total))


def _dot(a: Array, b: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    """Σ a·b over the axes, through BLAS. `a` has all of them in full."""
    if alone := tuple(axis for axis in axes if b.shape[axis] == 1):
        a = a.sum(alone, a.dtype, keepdims=True)
    if a.size < b.size:
        a, b = b, a
    free = [axis for axis in range(a.ndim) if axis not in axes]
    rows = [axis for axis in free if b.shape[axis] == 1]
    columns = [axis for axis in free if b.shape[axis] > 1 == a.shape[axis]]
    batch = [axis for axis in free if axis not in rows + columns]
    # In the order that the large operand has in memory, so that its copy is made in runs.
    inner = sorted(axes, key=lambda axis: -abs(a.strides[axis]))
    steps = [
        min((abs(a.strides[n]) for n in part if a.shape[n] > 1), default=0)
        for part in (rows, inner)
    ]
    count, depth = math.prod(b.shape[n] for n in batch), math.prod(b.shape[n] for n in inner)
    right = b.transpose(batch + inner + columns + rows).reshape(count, depth, -1)
    y = np.empty(shape, np.result_type(a, b))
    order = batch + rows + columns + inner
    for at in _split_into_bands(a.shape, rows, max(_PATCH_ELEMENTS, b.size)):
        if steps[0] < steps[1]:
            left = a[at].transpose(batch + inner + rows + columns).reshape(count, depth, -1).mT
        else:
            left = a[at].transpose(order).reshape(count, -1, depth)
        extents = [(b if n in columns else a[at]).shape[n] if n in free else 1 for n in order]
        y[at].transpose(order)[...] = (left @ right).reshape(extents)
    return y


def _split_into_bands(shape: Shape, rows: list[int], room: int) -> list[tuple[slice, ...]]:
    """Parts of an array with about `room` elements each, cut along these axes."""
    bands, size = [(slice(None),) * len(shape)], math.prod(shape)
    for axis in rows:
        if size <= room or shape[axis] == 1:
            continue
        size //= shape[axis]
        step = max(room // size, 1)
        size *= step
        cuts = [slice(start, start + step) for start in range(0, shape[axis], step)]
        bands = [(*band[:axis], cut, *band[axis + 1 :]) for band in bands for cut in cuts]
    return bands


def reduce_extreme(nest: Nest, total: str, term: str, largest: bool) -> Value:
    m, (x, view), axes = nest.machine, nest.viewed(term), nest.reduced(total)
    pick = partial(select_maxima, lambda a, start: view(a).max(axes, keepdims=True, initial=start))
    y = m.step(
        "reduce_max", pick if largest else lambda a: reverse_order(pick(reverse_order(a))), x
    )
    start = nest.element(total)
    if start.bounded.error is None and (start.array == (-np.inf if largest else np.inf)).all():
        return y
    return m.step("maximum", maximum if largest else minimum, y, start)


def _reduce_product(nest: Nest, total: str, term: str) -> Value:
    m, axes = nest.machine, nest.reduced(total)
    x = m.broadcast(nest.values([term])[0], nest.loops)
    y = m.step("reduce_prod", lambda a: reduce_prod(a, axes, True, a.dtype, a.dtype), x)
    return m.step("multiply", multiply, y, nest.element(total))
