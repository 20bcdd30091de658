"""Goals for ops that go wrong with values that are large, small or far from zero."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opspec.verdict.datasets.goals.edges import stress_kink
from opspec.verdict.datasets.goals.goal import Goal, is_common
from opspec.verdict.datasets.goals.masks import MASK, find_hidden_keys, pick_head, stress_mask
from opspec.verdict.semantics.protocol import Operand, Visit
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.ops import Trait, has_trait

# Past this, exp overflows or underflows in f32, subnormals and all.
_EXP_RANGE = 104.0
_CURVE = 4.0  # how far from zero exp and the activations still bend
_LARGEST_EPSILON = 1e-2


def _stress_logits(x: Array, dtype: DType, origins: frozenset[str]) -> Iterator[Goal]:
    """A kernel that takes no maximum off overflows in f32, or sooner in a dtype of less range."""
    peak, limits = np.fmax.reduce(x, None), {dtype.working.highest, dtype.highest}
    for highest in sorted(limits, reverse=True):
        warning = "got no logit that overflows exp" if highest == min(limits) else ""
        is_met = peak > math.log(highest) + 1 / 4
        yield Goal("large", f"over {highest:.0e}", is_met, origins, warning=warning)


def stress_softmax(visit: Visit) -> Iterator[Goal]:
    x, given = visit.operands[0], visit.attributes
    yield from _stress_logits(x.value, x.dtype, x.origins)
    axes = given.get("axes") or None if "axes" in given else given.get("axis", -1)
    peaks = x.value.max(axes, keepdims=True)
    yield Goal("low", "underflow", ((peaks < -_EXP_RANGE) & np.isfinite(peaks)).any())
    if peaks.size < x.value.size:  # a mask of other values than 0 and 1 leaves one logit a row
        rivals = (x.value > peaks - _CURVE).sum(axes, keepdims=True)
        yield Goal("varied", "rivals", is_common((rivals > 1) & (np.abs(peaks) < _EXP_RANGE)))


def stress_attention(visit: Visit) -> Iterator[Goal]:
    q, k = visit.operands[:2]
    if not (origins := q.origins | k.origins) or not visit.result.value.size:
        return
    scale = visit.attributes.get("scale") or q.value.shape[-1] ** -0.5
    *heads, length, _ = visit.result.value.shape

    def score(head: tuple[int, ...], rows: Array) -> tuple[Operand, Array]:
        queries, keys = (pick_head(x.value, visit, head) for x in (q, k))
        logits = Operand(queries[rows] @ keys.T * scale, q.dtype, origins)
        return logits, find_hidden_keys(visit, head, rows)

    def is_overdone(head: tuple[int, ...]) -> bool:
        """Eager code has each score in the operands' dtype before it scales them."""
        logits, hidden = score(head, np.arange(length))
        overflows = np.abs(logits.value).max() > q.dtype.highest * abs(scale)
        return overflows or any(goal.is_overdone for goal in stress_mask(logits, hidden))

    # A few queries of one head, from the first, which a causal mask hides most from, to the last.
    logits, hidden = score((0,) * len(heads), np.unique(np.linspace(0, length - 1, 16).astype(int)))
    seen = np.where(hidden & ~hidden.all(), -np.inf, logits.value)
    if visit.attributes.get("softcap"):  # no logit gets large enough to overflow, or to be unmasked
        yield from (replace(goal, warning="") for goal in _stress_logits(seen, q.dtype, origins))
        return
    yield from _stress_logits(seen, q.dtype, origins)
    goals = list(stress_mask(logits, hidden))
    overdone = any(goal.is_met for goal in goals) and any(map(is_overdone, np.ndindex(*heads)))
    yield from (replace(goal, is_overdone=overdone) for goal in goals)


def stress_exponential(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    finite = x.value[np.isfinite(x.value) & (x.value > x.dtype.lowest / 2)]  # but for masks
    # In a softmax that is written out, this is what a large maximum leaves of the least.
    yield Goal("large", "underflow", (finite < -2 * _EXP_RANGE).any())
    yield Goal("varied", "curve", ((finite != 0) & (np.abs(finite) < _CURVE)).any())
    if finite.max(initial=0) > 0:
        yield Goal("large", "growth", finite.max() > min(math.log(x.dtype.highest), 88) / 2)


def stress_saturating(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    yield Goal("large", "above", (x.value > _EXP_RANGE).any())
    yield Goal("large", "below", (x.value < -_EXP_RANGE).any())
    yield Goal("small", "curve", is_common(np.abs(x.value) < _CURVE))


def stress_activation(visit: Visit) -> Iterator[Goal]:
    if (mode := visit.attributes["mode"]) not in ("passthrough", "power"):
        yield from (stress_kink if has_trait(mode, Trait.BENT_AT_ZERO) else stress_saturating)(
            visit
        )


def stress_extreme(visit: Visit) -> Iterator[Goal]:
    """A wrong starting value or padding wins only where all else is beyond it."""
    x, y = visit.operands[0], visit.result.value
    if x.dtype.is_signed and y.size and x.value.size > y.size / 2:
        beyond = y * (1.0 if y.min() == x.value.min() and y.max() < x.value.max() else -1.0)
        yield Goal("low", "far", np.mean(beyond > min(_EXP_RANGE, x.dtype.highest / 2)) > 1 / 2)
        yield Goal("low", "past zero", np.mean(beyond > 0) > 1 / 2)


def _stress_mean(mean: Array, deviations: Array, dtype: DType) -> Goal:
    """The mean is as far from zero as still leaves the dtype room for some spread."""
    ratio = min(256.0, 1 / (8 * dtype.epsilon))
    return Goal("shifted", "", np.median(np.abs(mean)) > ratio * np.median(np.abs(deviations)))


def stress_norm(visit: Visit) -> Iterator[Goal]:
    x, deviations = visit.operands[0], visit.operands[0].value
    if not x.origins or x.dtype.bits <= 8:
        return
    if has_trait(visit.op, Trait.CENTRING):
        deviations = x.value - (mean := x.value.mean())
        yield replace(_stress_mean(mean, deviations, x.dtype), origins=x.origins)
    if epsilon := visit.attributes.get("epsilon"):
        yield Goal("small", "epsilon", np.mean(deviations**2) < 4 * epsilon, x.origins)


def stress_addition(visit: Visit) -> Iterator[Goal]:
    """A small constant beside what is never negative is an epsilon, and a vast one is a mask."""
    if len(visit.operands) != 2 or not visit.result.dtype.is_float:
        return
    for x, other in (visit.operands, visit.operands[::-1]):
        epsilon = other.constant
        if epsilon and 0 < epsilon <= _LARGEST_EPSILON and x.value.min() >= 0:
            yield Goal("small", "epsilon", is_common(x.value < 4 * epsilon))
        if other.value.min() <= -MASK and other.value.max() == 0:
            yield from stress_mask(x, other.value <= -MASK)


def stress_subtraction(visit: Visit) -> Iterator[Goal]:
    """A tensor less a statistic of its own, as in a variance that is written out."""
    x, mean = visit.operands[0], visit.operands[-1]
    count = math.prod(n for n, step in zip(mean.value.shape, mean.value.strides) if step)  # noqa: B905
    is_statistic = count < x.value.size and mean.origins and mean.origins <= x.origins
    if is_statistic and x.dtype.is_float and x.dtype.bits > 8 and visit.result.value.max() > 0:
        yield _stress_mean(mean.value, visit.result.value, x.dtype)
