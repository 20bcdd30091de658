"""Goals for ops that choose or round: both sides of each edge, and the edge itself."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from opspec.program.rounding import spacing
from opspec.verdict.datasets.goals.goal import Goal, is_common
from opspec.verdict.datasets.goals.masks import MASK, stress_mask
from opspec.verdict.semantics.protocol import Operand, Visit
from opspec_lowering.graph import Array
from opspec_lowering.ops import Trait, has_trait

_MARGIN = 1 / 8  # of its size, by which a value is clearly on one side of an edge
# With this share at twice the edge or at half of it, a wrong branch shows in a 16-bit mean too.
_LARGE_SHARE = 1 / 8
_TURNS = 3  # a first, a last and one between


def _mark_different(a: Operand, b: Operand) -> Array:
    if not a.dtype.is_float:
        return np.asarray(a.value != b.value)
    least = np.minimum(np.abs(a.value), np.abs(b.value))
    return np.asarray(np.abs(a.value - b.value) > _MARGIN * least)


def _mark_far(a: Operand, b: Operand) -> Array:
    """Where one is over twice the other, or of the other sign."""
    return np.asarray(np.abs(a.value - b.value) > np.minimum(np.abs(a.value), np.abs(b.value)))


def stress_clamp(visit: Visit) -> Iterator[Goal]:
    """Each operand of a clamp is the result somewhere."""
    for position, x in enumerate(visit.operands):
        if not np.isfinite(x.value).any():
            continue
        others = [each for each in visit.operands if each is not x]
        wins = visit.result.value == x.value
        if x.constant and x.dtype.is_float:
            is_far = wins & _mark_far(x, next(each for each in others if each.origins))
            yield Goal("sides", f"far beyond {position}", is_common(is_far, _LARGE_SHARE))
        clearly = reduce(np.logical_and, (_mark_different(x, other) for other in others), wins)
        yield Goal("sides", f"clearly {position}", is_common(clearly))
        what = f"its operand {position + 1}" if x.constant is None else f"its bound {x.constant:g}"
        if not _is_at_an_end(x):
            yield Goal("sides", str(position), wins.any(), warning=f"never gave {what}")


def _is_at_an_end(x: Operand) -> bool:
    """Whether it is a bound that no value of its dtype is beyond."""
    return x.constant is not None and not x.dtype.lowest < x.constant < x.dtype.highest


def stress_kink(visit: Visit) -> Iterator[Goal]:
    x, given = visit.operands[0], visit.attributes
    edge = given["alpha"] if visit.op == "thresholded_relu" else given.get("lambd", 0)
    if not (x.origins and x.dtype.is_signed):
        return
    low = -edge if visit.op == "shrink" else edge
    for side, marks in ((f"above {edge:g}", x.value > edge), (f"below {low:g}", x.value < low)):
        yield Goal("sides", f"often {side}", is_common(marks), x.origins)
        yield Goal("sides", side, marks.any(), x.origins, warning=f"got no value {side}")


def _ask_for_both_truths(truth: Array, origins: frozenset[str] = frozenset()) -> Iterator[Goal]:
    yield Goal("sides", "true", bool(truth.any()), origins, warning="was never true")
    yield Goal("sides", "false", not truth.all(), origins, warning="was never false")


def stress_comparison(visit: Visit) -> Iterator[Goal]:
    a, b = visit.operands[0], visit.operands[-1]
    if a.value is b.value:  # a test for NaN
        yield from _ask_for_special_value(np.isnan(a.value), math.nan) if a.dtype.is_float else ()
        return
    edge = b.constant if a.origins else a.constant
    for x, fixed in ((a, b), (b, a)):  # such as a length or a class, against positions
        if x.dtype.is_integer and not fixed.origins and fixed.constant is None:
            yield from _ask_for_span(x, int(fixed.value.min()), int(fixed.value.max()))
    is_ordered = visit.op not in ("equal", "not_equal")
    if is_ordered and a.dtype.is_float and edge and math.isfinite(edge):
        far = _mark_far(a, b)
        for label, side in (("far above", a.value > b.value), ("far below", a.value < b.value)):
            yield Goal("sides", label, is_common(far & side, _LARGE_SHARE))
    for goal in _ask_for_both_truths(visit.result.value):
        yield replace(goal, edge=edge)
    if edge is not None and math.isfinite(edge):
        yield Goal("edges", "equal", (a.value == b.value).any(), edge=edge)


def stress_finiteness(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    if x.dtype.is_float and visit.op != "isinf":
        yield from _ask_for_special_value(np.isnan(x.value), math.nan)
    if x.dtype.has_infinity and visit.op != "isnan":
        yield from _ask_for_special_value(np.isinf(x.value), math.inf)


def _ask_for_special_value(marks: Array, value: float) -> Iterator[Goal]:
    name = "NaN" if math.isnan(value) else "infinity"
    yield Goal("sides", name, marks.any(), edge=value, warning=f"got no {name}")
    yield Goal("sides", f"no {name}", not marks.all())


def stress_choice(visit: Visit) -> Iterator[Goal]:
    condition, *choices = visit.operands
    if condition.origins:
        yield from _ask_for_both_truths(condition.value, condition.origins)
    if visit.op != "where" or len(choices) != 2 or not visit.result.dtype.is_float:
        return
    holds = condition.value.astype(bool)
    for (fill, x), hidden in zip((choices, choices[::-1]), (holds, ~holds), strict=True):
        if fill.constant is not None and abs(fill.constant) >= MASK:
            yield from stress_mask(x if fill.constant < 0 else replace(x, value=-x.value), hidden)


def stress_switch(visit: Visit) -> Iterator[Goal]:
    """Each case is taken, and the default. The visit's result is the list of the cases."""
    chosen, cases = visit.operands[0].value, visit.result.value
    for case in cases.tolist():
        warning = f"never took its case {case}"
        yield Goal("sides", str(case), (chosen == case).any(), edge=case, warning=warning)
    is_met, beyond = not np.isin(chosen, cases).all(), cases.max(initial=0) + 1
    yield Goal("sides", "default", is_met, edge=beyond, warning="never took its default")


def stress_loop(visit: Visit) -> Iterator[Goal]:
    """A loop turns several times, and not at all. The visit's result is how often it did."""
    turns = int(visit.result.value)
    yield Goal("turns", "several", turns >= _TURNS)
    yield Goal("turns", "once", turns > 0, warning="never turned")
    yield Goal("turns", "none", turns == 0)


def stress_rounding(visit: Visit) -> Iterator[Goal]:
    x, y = visit.operands[0], visit.result
    is_to_whole = x.dtype.is_float and (has_trait(visit.op, Trait.ROUNDING) or y.dtype.is_integer)
    if is_to_whole:
        yield Goal("large", "whole part", is_common(np.abs(y.value * 1.0) > 2))
    if y.dtype.highest < min(1e6, x.dtype.highest) and (
        is_to_whole or visit.attributes.get("saturate")
    ):
        yield Goal("sides", "highest", (y.value == y.dtype.highest).any())
        yield Goal("sides", "lowest", (y.value == y.dtype.lowest).any())
        if visit.op == "convert" and is_to_whole:  # one that wraps is right up to the very end
            yield Goal("sides", "above", (x.value >= y.dtype.highest + 1).any())
            yield Goal("sides", "below", (x.value <= y.dtype.lowest - 1).any())
    if x.dtype.is_float:
        yield from _ask_for_ties(visit)


def _ask_for_ties(visit: Visit) -> Iterator[Goal]:
    """Values exactly at a step, beside an even and an odd result. They show the rounding mode."""
    (x, *others), dtype = visit.operands, visit.result.dtype
    steps, is_to_nearest = x.value, visit.op in ("round", "quantize_linear")
    if visit.op == "quantize_linear":
        scale, given = others[0].value, visit.attributes
        if given["block_size"]:
            return
        moved = np.moveaxis(steps, given["axis"], -1) if scale.size > 1 else steps
        steps = moved / scale.reshape(-1)
    if not has_trait(visit.op, Trait.ROUNDING) and dtype.is_float:
        if dtype.epsilon <= x.dtype.epsilon or dtype.bits > 16 or dtype.is_storage:
            return
        steps, is_to_nearest = steps / spacing(steps, dtype), True
    elif dtype.kind == "bool":
        return
    parts = np.where(steps == 0, np.nan, np.abs(steps) % 2) - is_to_nearest / 2
    yield Goal("midway", "even", is_common(parts == 0))
    yield Goal("midway", "odd", is_common(parts == 1))


def _ask_for_span(x: Operand, low: int, high: int) -> Iterator[Goal]:
    """What is outside a range of positions counts as one of its ends, or as none of them."""
    if x.origins and high - low > 1:
        is_inside = is_common((x.value > low) & (x.value < high), _LARGE_SHARE)
        yield Goal("varied", "inside", is_inside, x.origins, span=(low, high))


def stress_gather(visit: Visit) -> Iterator[Goal]:
    x, indices = visit.operands[0], visit.operands[-1]
    if (axis := visit.attributes.get("axis")) is not None and indices.dtype.is_integer:
        yield from _ask_for_span(indices, 0, x.value.shape[axis] - 1)


def stress_truth(visit: Visit) -> Iterator[Goal]:
    return _ask_for_both_truths(visit.result.value)


def stress_shift(visit: Visit) -> Iterator[Goal]:
    if (count := visit.operands[-1]).origins:
        inside = (count.value > 0) & (count.value < visit.result.dtype.bits)
        yield Goal("varied", "count", is_common(inside), count.origins)
