"""What must arrive at an op for its usual mistakes to show."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from opspec.program.rounding import spacing
from opspec.reference import kinds
from opspec.verdict.semantics.protocol import Operand, Visit
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType

SOFTMAXES = {"softmax", "log_softmax", "reduce_log_sum_exp"}
SATURATING = {
    *("elu", "selu", "celu", "gelu", "sigmoid", "hard_sigmoid", "swish", "hard_swish", "softplus"),
    *("softsign", "mish", "activation", "tanh", "erf"),
}
NORMS = kinds.CENTRING | {"rms_norm"}
_BENT_AT_ZERO = {"relu", "leaky_relu", "prelu", "abs", "sign"}
# Past this, exp overflows or underflows in f32, subnormals and all.
_EXP_RANGE = 104.0
_CURVE = 4.0  # how far from zero exp and the activations still bend
# A side of an edge is taken if this share of the elements is there, and not just barely.
_SHARE, _MARGIN = 1 / 64, 1 / 8
# With this share at twice the edge or at half of it, a wrong branch shows in a 16-bit mean too.
_LARGE_SHARE = 1 / 8
_LARGEST_EPSILON = 1e-2
_TURNS = 3  # a first, a last and one between
# Kernels take 1e3 or 1e4 off a logit in place of masking it. From about the largest f16 on, which
# is what libraries take off, such a penalty counts as a mask.
_PENALTY, _MASK = 1.1e4, 6e4


@dataclass(frozen=True)
class Goal:
    """A condition on what arrives at one op, such as that a comparison is false somewhere."""

    kind: str  # the name of a data set that is made for it
    label: str  # which of the op's goals it is
    is_met: bool | np.bool
    origins: frozenset[str] = frozenset()  # the inputs that bear on it, if not all of the op's
    edge: float | None = None  # a value that meets it, if it arrives unchanged
    # What a warning says of the op if no data meets it. Without one it is only worth a try.
    warning: str = ""

    @property
    def needs_non_finite(self) -> bool:
        """Whether it takes a NaN or an infinity, which other data is to avoid."""
        return self.edge is not None and not np.isfinite(self.edge)


def list_goals(visit: Visit) -> Iterator[Goal]:
    origins = frozenset().union(*(x.origins for x in visit.operands))
    if visit.op in GOALS and origins and all(x.value.size for x in visit.operands):
        for goal in GOALS[visit.op](visit):
            yield goal if goal.origins else replace(goal, origins=origins)


def list_output_goals(y: Operand) -> Iterator[Goal]:
    if not (y.origins and y.value.size):
        return
    finite = y.value[np.abs(y.value) <= y.dtype.highest] if y.dtype.is_float else y.value
    yield Goal("finite", "", finite.size > 0.9 * y.value.size, y.origins)
    is_varied = finite.any() and (y.value.size == 1 or finite.min() != finite.max())
    yield Goal("varied", "", bool(is_varied), y.origins)


def _is_common(marks: Array, share: float = _SHARE) -> bool:
    return bool(np.count_nonzero(marks) >= marks.size * share)


def _mark_different(a: Operand, b: Operand) -> Array:
    if not a.dtype.is_float:
        return np.asarray(a.value != b.value)
    least = np.minimum(np.abs(a.value), np.abs(b.value))
    return np.asarray(np.abs(a.value - b.value) > _MARGIN * least)


def _stress_logits(x: Array, dtype: DType, origins: frozenset[str]) -> Iterator[Goal]:
    """A kernel that takes no maximum off overflows in f32, or sooner in a dtype of less range."""
    peak, limits = np.fmax.reduce(x, None), {dtype.working.highest, dtype.highest}
    for highest in sorted(limits, reverse=True):
        warning = "got no logit that overflows exp" if highest == min(limits) else ""
        is_met = peak > math.log(highest) + 1 / 4
        yield Goal("large", f"over {highest:.0e}", is_met, origins, warning=warning)


def _stress_mask(x: Array, hidden: Array, origins: frozenset[str]) -> Iterator[Goal]:
    """In some row, a masked element is so far above the others that a finite penalty shows."""
    x, hidden = np.broadcast_arrays(*np.atleast_1d(x, hidden))
    rows = hidden.any(-1) & ~hidden.all(-1)
    if origins and rows.any():
        behind, seen = (x.max(-1, where=part, initial=-np.inf) for part in (hidden, ~hidden))
        yield Goal("penalty", "", (rows & (behind - seen > _PENALTY)).any(), origins)


def _stress_softmax(visit: Visit) -> Iterator[Goal]:
    x, given = visit.operands[0], visit.attributes
    yield from _stress_logits(x.value, x.dtype, x.origins)
    axes = given["axis"] if "axis" in given else given["axes"] or None
    peaks = x.value.max(axes, keepdims=True)
    yield Goal("low", "underflow", ((peaks < -_EXP_RANGE) & np.isfinite(peaks)).any())
    if peaks.size < x.value.size:  # a mask of other values than 0 and 1 leaves one logit a row
        rivals = (x.value > peaks - _CURVE).sum(axes, keepdims=True)
        yield Goal("varied", "rivals", _is_common((rivals > 1) & (np.abs(peaks) < _EXP_RANGE)))


def _stress_attention(visit: Visit) -> Iterator[Goal]:
    q, k = visit.operands[:2]
    if not (origins := q.origins | k.origins):
        return
    given = visit.attributes
    scale = given.get("scale") or q.value.shape[-1] ** -0.5
    # A few queries of one head, from the first, which a causal mask hides most from, to the last.
    queries, keys = (x.value[(0,) * (x.value.ndim - 2)] for x in (q, k))
    rows = np.unique(np.linspace(0, len(queries) - 1, 16).astype(int))
    logits = queries[rows] @ keys.T * scale
    hidden = _find_hidden(visit, rows, len(keys))
    seen = np.where(hidden & ~hidden.all(), -np.inf, logits)
    for goal in _stress_logits(seen, q.dtype, origins):
        yield replace(goal, warning="") if given.get("softcap") else goal
    if not given.get("softcap"):
        yield from _stress_mask(logits, hidden, origins)


def _find_hidden(visit: Visit, rows: Array, keys: int) -> Array:
    """The keys that these queries of an attention's first head may not see."""
    given, others = visit.attributes, list(visit.operands[3:])
    first = others.pop().value.flat[0] if given.get("offset") else 0
    distance = int(first) + rows[:, None] - np.arange(keys)
    hidden = np.abs(distance) >= (given.get("window") or np.inf)
    if given.get("causal"):
        hidden |= distance < 0
    for mask in others:
        head = np.atleast_2d(mask.value[(0,) * (mask.value.ndim - 2)])
        head = head[rows % len(head)]
        hidden |= head <= -_MASK if mask.dtype.is_float else ~head.astype(bool)
    return np.asarray(hidden)


def _stress_exponential(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    finite = x.value[np.isfinite(x.value) & (x.value > x.dtype.lowest / 2)]  # but for masks
    # In a softmax that is written out, this is what a large maximum leaves of the least.
    yield Goal("large", "underflow", (finite < -2 * _EXP_RANGE).any())
    yield Goal("varied", "curve", ((finite != 0) & (np.abs(finite) < _CURVE)).any())
    if finite.max(initial=0) > 0:
        yield Goal("large", "growth", finite.max() > min(math.log(x.dtype.highest), 88) / 2)


def _stress_saturating(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    yield Goal("large", "above", (x.value > _EXP_RANGE).any())
    yield Goal("large", "below", (x.value < -_EXP_RANGE).any())
    yield Goal("small", "curve", _is_common(np.abs(x.value) < _CURVE))


def _stress_activation(visit: Visit) -> Iterator[Goal]:
    if (mode := visit.attributes["mode"]) not in ("passthrough", "power"):
        yield from (_stress_kink if mode in _BENT_AT_ZERO else _stress_saturating)(visit)


def _stress_extreme(visit: Visit) -> Iterator[Goal]:
    """A wrong starting value or padding wins only where all else is beyond it."""
    x, y = visit.operands[0], visit.result.value
    if x.dtype.is_signed and y.size and x.value.size > y.size / 2:
        beyond = y * (1.0 if y.min() == x.value.min() and y.max() < x.value.max() else -1.0)
        yield Goal("low", "far", np.mean(beyond > min(_EXP_RANGE, x.dtype.highest / 2)) > 1 / 2)
        yield Goal("low", "past zero", np.mean(beyond > 0) > 1 / 2)


def _stress_mean(mean: Array, deviations: Array, dtype: DType) -> Goal:
    """As far out as the dtype still has room for some spread."""
    ratio = min(256.0, 1 / (8 * dtype.epsilon))
    return Goal("shifted", "", np.median(np.abs(mean)) > ratio * np.median(np.abs(deviations)))


def _stress_norm(visit: Visit) -> Iterator[Goal]:
    x, deviations = visit.operands[0], visit.operands[0].value
    if not x.origins or x.dtype.bits <= 8:
        return
    if visit.op in kinds.CENTRING:
        deviations = x.value - (mean := x.value.mean())
        yield replace(_stress_mean(mean, deviations, x.dtype), origins=x.origins)
    if epsilon := visit.attributes["epsilon"]:
        yield Goal("small", "epsilon", np.mean(deviations**2) < 4 * epsilon, x.origins)


def _stress_addition(visit: Visit) -> Iterator[Goal]:
    """A small constant beside what is never negative is an epsilon, and a vast one is a mask."""
    if len(visit.operands) != 2 or not visit.result.dtype.is_float:
        return
    for x, other in (visit.operands, visit.operands[::-1]):
        epsilon = other.constant
        if epsilon and 0 < epsilon <= _LARGEST_EPSILON and x.value.min() >= 0:
            yield Goal("small", "epsilon", _is_common(x.value < 4 * epsilon))
        if other.value.min() <= -_MASK and other.value.max() == 0:
            yield from _stress_mask(x.value, other.value <= -_MASK, x.origins)


def _stress_subtraction(visit: Visit) -> Iterator[Goal]:
    """A tensor less a statistic of its own, as in a variance that is written out."""
    x, mean = visit.operands[0], visit.operands[-1]
    count = math.prod(n for n, step in zip(mean.value.shape, mean.value.strides) if step)  # noqa: B905
    is_statistic = count < x.value.size and mean.origins and mean.origins <= x.origins
    if is_statistic and x.dtype.is_float and x.dtype.bits > 8 and visit.result.value.max() > 0:
        yield _stress_mean(mean.value, visit.result.value, x.dtype)


def _mark_far(a: Operand, b: Operand) -> Array:
    """Where one is over twice the other, or of the other sign."""
    return np.asarray(np.abs(a.value - b.value) > np.minimum(np.abs(a.value), np.abs(b.value)))


def _stress_clamp(visit: Visit) -> Iterator[Goal]:
    """Each operand of a clamp is the result somewhere."""
    for position, x in enumerate(visit.operands):
        if not np.isfinite(x.value).any():
            continue
        others = [each for each in visit.operands if each is not x]
        wins = visit.result.value == x.value
        if x.constant and x.dtype.is_float:
            is_far = wins & _mark_far(x, next(each for each in others if each.origins))
            yield Goal("sides", f"far beyond {position}", _is_common(is_far, _LARGE_SHARE))
        clearly = reduce(np.logical_and, (_mark_different(x, other) for other in others), wins)
        yield Goal("sides", f"clearly {position}", _is_common(clearly))
        what = f"its operand {position + 1}" if x.constant is None else f"its bound {x.constant:g}"
        if not _is_at_an_end(x):
            yield Goal("sides", str(position), wins.any(), warning=f"never gave {what}")


def _is_at_an_end(x: Operand) -> bool:
    """Whether it is a bound that no value of its dtype is beyond."""
    return x.constant is not None and not x.dtype.lowest < x.constant < x.dtype.highest


def _stress_kink(visit: Visit) -> Iterator[Goal]:
    x, given = visit.operands[0], visit.attributes
    edge = given["alpha"] if visit.op == "thresholded_relu" else given.get("lambd", 0)
    if not (x.origins and x.dtype.is_signed):
        return
    low = -edge if visit.op == "shrink" else edge
    for side, marks in ((f"above {edge:g}", x.value > edge), (f"below {low:g}", x.value < low)):
        yield Goal("sides", f"often {side}", _is_common(marks), x.origins)
        yield Goal("sides", side, marks.any(), x.origins, warning=f"got no value {side}")


def _ask_for_both_truths(truth: Array, origins: frozenset[str] = frozenset()) -> Iterator[Goal]:
    yield Goal("sides", "true", bool(truth.any()), origins, warning="was never true")
    yield Goal("sides", "false", not truth.all(), origins, warning="was never false")


def _stress_comparison(visit: Visit) -> Iterator[Goal]:
    a, b = visit.operands[0], visit.operands[-1]
    if a.value is b.value:  # a test for NaN
        yield from _ask_for_special_value(np.isnan(a.value), math.nan) if a.dtype.is_float else ()
        return
    edge = b.constant if a.origins else a.constant
    is_ordered = visit.op not in ("equal", "not_equal")
    if is_ordered and a.dtype.is_float and edge and math.isfinite(edge):
        far = _mark_far(a, b)
        for label, side in (("far above", a.value > b.value), ("far below", a.value < b.value)):
            yield Goal("sides", label, _is_common(far & side, _LARGE_SHARE))
    for goal in _ask_for_both_truths(visit.result.value):
        yield replace(goal, edge=edge)
    if edge is not None and math.isfinite(edge):
        yield Goal("edges", "equal", (a.value == b.value).any(), edge=edge)


def _stress_finiteness(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    if x.dtype.is_float and visit.op != "isinf":
        yield from _ask_for_special_value(np.isnan(x.value), math.nan)
    if x.dtype.has_infinity and visit.op != "isnan":
        yield from _ask_for_special_value(np.isinf(x.value), math.inf)


def _ask_for_special_value(marks: Array, value: float) -> Iterator[Goal]:
    name = "NaN" if math.isnan(value) else "infinity"
    yield Goal("sides", name, marks.any(), edge=value, warning=f"got no {name}")
    yield Goal("sides", f"no {name}", not marks.all())


def _stress_choice(visit: Visit) -> Iterator[Goal]:
    condition, *choices = visit.operands
    if condition.origins:
        yield from _ask_for_both_truths(condition.value, condition.origins)
    if visit.op != "where" or len(choices) != 2 or not visit.result.dtype.is_float:
        return
    holds = condition.value.astype(bool)
    for (fill, x), hidden in zip((choices, choices[::-1]), (holds, ~holds), strict=True):
        if fill.constant is not None and abs(fill.constant) >= _MASK:
            logits = x.value if fill.constant < 0 else -x.value
            yield from _stress_mask(logits, hidden, x.origins)


def _stress_switch(visit: Visit) -> Iterator[Goal]:
    """Its result is the list of its cases."""
    chosen, cases = visit.operands[0].value, visit.result.value
    for case in cases.tolist():
        warning = f"never took its case {case}"
        yield Goal("sides", str(case), (chosen == case).any(), edge=case, warning=warning)
    is_met, beyond = not np.isin(chosen, cases).all(), cases.max(initial=0) + 1
    yield Goal("sides", "default", is_met, edge=beyond, warning="never took its default")


def _stress_loop(visit: Visit) -> Iterator[Goal]:
    """Its result is how often it turned."""
    turns = int(visit.result.value)
    yield Goal("turns", "several", turns >= _TURNS)
    yield Goal("turns", "once", turns > 0, warning="never turned")
    yield Goal("turns", "none", turns == 0)


def _stress_rounding(visit: Visit) -> Iterator[Goal]:
    x, y = visit.operands[0], visit.result
    is_to_whole = x.dtype.is_float and (visit.op in kinds.ROUNDINGS or y.dtype.is_integer)
    if is_to_whole:
        yield Goal("large", "whole part", _is_common(np.abs(y.value * 1.0) > 2))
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
    """Ties show the rounding mode: at 0.5 one that rounds away from zero, at 1.5 one toward it."""
    (x, *others), dtype = visit.operands, visit.result.dtype
    steps = x.value
    if visit.op == "quantize_linear":
        if others[0].value.size > 1:
            return
        steps = steps / others[0].value.item()
    if visit.op not in kinds.ROUNDINGS and dtype.is_float:
        if dtype.epsilon <= x.dtype.epsilon or dtype.bits > 16 or dtype.is_storage:
            return
        steps = steps / spacing(steps, dtype)
    elif visit.op not in ("round", "quantize_linear"):
        return
    parts = np.abs(steps) % 2
    yield Goal("midway", "even", _is_common(parts == 0.5))
    yield Goal("midway", "odd", _is_common(parts == 1.5))


def _stress_shift(visit: Visit) -> Iterator[Goal]:
    if (count := visit.operands[-1]).origins:
        inside = (count.value > 0) & (count.value < visit.result.dtype.bits)
        yield Goal("varied", "count", _is_common(inside), count.origins)


GOALS: dict[str, Callable[[Visit], Iterator[Goal]]] = {
    **dict.fromkeys(SOFTMAXES, _stress_softmax),
    **dict.fromkeys(SATURATING, _stress_saturating),
    **dict.fromkeys(NORMS, _stress_norm),
    **dict.fromkeys(("exp", "exp2", "expm1"), _stress_exponential),
    **dict.fromkeys(("reduce_max", "reduce_min", "max_pool"), _stress_extreme),
    **dict.fromkeys(("clip", "maximum", "minimum"), _stress_clamp),
    **dict.fromkeys(_BENT_AT_ZERO | {"thresholded_relu", "shrink"}, _stress_kink),
    **dict.fromkeys(kinds.COMPARISONS, _stress_comparison),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), _stress_finiteness),
    **dict.fromkeys(("where", "cond"), _stress_choice),
    **dict.fromkeys(
        ("reduce_any", "reduce_all"), lambda visit: _ask_for_both_truths(visit.result.value)
    ),
    **dict.fromkeys(kinds.ROUNDINGS | {"convert", "quantize_linear"}, _stress_rounding),
    **dict.fromkeys(("left_shift", "right_shift"), _stress_shift),
    "activation": _stress_activation,
    "attention": _stress_attention,
    "add": _stress_addition,
    "subtract": _stress_subtraction,
    "switch": _stress_switch,
    "loop": _stress_loop,
}
