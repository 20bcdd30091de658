"""Sorts by a comparator, and the largest elements."""

from collections.abc import Sequence

from opspec.frontends.mlir.translation import Translation
from opspec.frontends.stablehlo.ops.shapes import list_others, permute, unpermute
from opspec.frontends.stablehlo.regions import map_region, trace_region
from opspec.frontends.stablehlo.table import parse_attribute, stablehlo
from opspec_lowering.graph.dtypes import BOOL, I32, I64
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.rules import count_along
from opspec_lowering.ops.tensor import Tensor

_MOST_PAIRS = 1 << 24
# JAX compares floats in their total order, once it has made all zeros alike, and all NaNs.
_CANONICAL = "where(isnan({0}), nan, where(equal(0.0, {0}), 0.0, {0}))"


@stablehlo("chlo.top_k")
def _top_k(t: Translation, x: Tensor, *, k: int) -> list[Tensor]:
    values, places = t.ops.top_k(x.to(I32) if x.dtype == BOOL else x, k)
    return _leave_nan_open(t, x, [values.to(x.dtype), places.to(I32)])


def _leave_nan_open(t: Translation, key: Tensor, ys: list[Tensor]) -> list[Tensor]:
    """A NaN has no place in the usual order, and in the total order its sign says which end."""
    if not key.dtype.is_float:
        return ys
    has_nan = t.ops.reduce_any(t.ops.isnan(key), -1, True)
    return [t.leave_open(y, has_nan, "has a NaN, whose place is not known") for y in ys]


@stablehlo("sort")
def _sort(
    t: Translation, *tensors: Tensor, dimension: int = -1, is_stable: bool = False
) -> list[Tensor]:
    axis = dimension % tensors[0].rank
    order = [*list_others(tensors[0].rank, [axis]), axis]
    xs = [permute(x, order) for x in tensors]
    if xs[0].shape[-1] < 2 or not xs[0].size:
        return list(tensors)
    ys, keys = _sort_by_key(t, xs) or (_sort_by_pairs(t, xs), [])
    if not is_stable:
        # Elements that compare equal may come in any order. That shows unless they are equal.
        (rises,) = map_region(t, t.op.body, [z for y in ys for z in (y[..., :-1], y[..., 1:])])
        tied = _mark_both_ends(~rises)
        for n in (n for n in range(len(ys)) if n not in keys):
            differs = t.ops.reduce_any(~rises & (ys[n][..., :-1] != ys[n][..., 1:]), -1, True)
            ys[n] = t.leave_open(ys[n], tied & differs, "is not stable, and has equal keys")
    return [unpermute(y, order) for y in ys]


def _mark_both_ends(pairs: Tensor) -> Tensor:
    """From a bool for each two neighbours, one for each element."""
    first, second = (pairs.ops.pad(pairs, [sides], axes=[-1]) for sides in ([0, 1], [1, 0]))
    return first | second


def _sort_by_key(t: Translation, xs: Sequence[Tensor]) -> tuple[list[Tensor], list[int]] | None:
    """For a comparator that takes one function of each side. Also the operands that are the key."""
    ops, block = t.ops, t.op.body
    last = block.makers.get(block.yielded[0])
    if not last or last.name != "stablehlo.compare":
        return None
    direction = parse_attribute(last.get("comparison_direction"))
    letters = [f"{side}{n}" for n in range(len(xs)) for side in "ab"]
    swapped = [f"{side}{n}" for n in range(len(xs)) for side in "ba"]
    (left, _), (_, right) = (
        trace_region(t, block, x, last.operands)[0] for x in (letters, swapped)
    )
    sides = {side for side in "ab" if any(f"{side}{n}" in left for n in range(len(xs)))}
    if direction not in ("LT", "GT") or left != right or len(sides) != 1:
        return None
    (side,), is_total = sides, "TOTALORDER" in last.get("compare_type")
    descending = (direction == "GT") == (side == "a")
    canonical = [n for n in range(len(xs)) if is_total and left == _CANONICAL.format(f"{side}{n}")]
    keys = canonical or [n for n in range(len(xs)) if left == f"{side}{n}"]
    doubled = [x for each in xs for x in (each, each)]
    key = xs[keys[0]] if keys else map_region(t, block, doubled, last.operands[:1])[0]
    key = key.to(I32) if key.dtype == BOOL else key
    places = ops.argsort(key, -1, descending)
    ys = [
        ops.sort(key, -1, descending).to(x.dtype)
        if n in keys
        else ops.gather_elements(x, places, -1)
        for n, x in enumerate(xs)
    ]
    return ys if canonical else _leave_nan_open(t, key, ys), keys


def _sort_by_pairs(t: Translation, xs: Sequence[Tensor]) -> list[Tensor]:
    """An element's place is the number of those that come before it."""
    ops, length = t.ops, xs[0].shape[-1]
    require(xs[0].size * length <= _MOST_PAIRS, "it is too long for a comparator of this form")
    (less,) = map_region(t, t.op.body, [z for x in xs for z in (x[..., None], x[..., None, :])])
    more = permute(less, [*range(less.rank - 2), less.rank - 1, less.rank - 2])
    is_earlier = count_along(ops, less.shape, -2) < count_along(ops, less.shape, -1)
    before = ops.where(less != more, less, is_earlier)
    places = ops.argsort(ops.reduce_sum(before.to(I64), -2), -1)
    return [ops.gather_elements(x, places, -1) for x in xs]
