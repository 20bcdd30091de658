"""What must arrive at an op for its usual mistakes to show."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opspec.reference import kinds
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
_LARGEST_EPSILON = 1e-2
_TURNS = 3  # a first, a last and one between


@dataclass(frozen=True)
class Operand:
    value: Array
    dtype: DType
    origins: frozenset[str]  # the inputs that it is computed from

    @property
    def constant(self) -> float | None:
        """Its one value, if no input has a say in it."""
        is_constant = not self.origins and self.value.size and self.value.min() == self.value.max()
        return self.value.flat[0].item() if is_constant else None


@dataclass(frozen=True)
class Visit:
    """An op as the reference met it. `op` is the reference's name, for MLIR's ops too."""

    op: str
    operands: Sequence[Operand]
    result: Operand
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Goal:
    kind: str  # the name of a data set that is made for it
    label: str  # which of the op's goals it is
    is_met: bool | np.bool
    origins: frozenset[str] = frozenset()  # the inputs that bear on it, if not all of the op's
    edge: float | None = None  # a value that meets it, if it arrives unchanged


def goals_of(visit: Visit) -> Iterator[Goal]:
    origins = frozenset().union(*(x.origins for x in visit.operands))
    if visit.op in GOALS and origins and all(x.value.size for x in visit.operands):
        for goal in GOALS[visit.op](visit):
            yield goal if goal.origins else replace(goal, origins=origins)


def output_goals(y: Operand) -> Iterator[Goal]:
    if not (y.origins and y.value.size):
        return
    finite = y.value[np.abs(y.value) <= y.dtype.highest] if y.dtype.is_float else y.value
    yield Goal("finite", "", finite.size > 0.9 * y.value.size, y.origins)
    is_varied = finite.any() and (y.value.size == 1 or finite.min() != finite.max())
    yield Goal("varied", "", bool(is_varied), y.origins)


def _is_common(marks: Array) -> bool:
    return bool(np.count_nonzero(marks) >= marks.size * _SHARE)


def _differ(a: Operand, b: Operand) -> Array:
    if not a.dtype.is_float:
        return np.asarray(a.value != b.value)
    least = np.minimum(np.abs(a.value), np.abs(b.value))
    return np.asarray(np.abs(a.value - b.value) > _MARGIN * least)


def _logits(x: Array, origins: frozenset[str]) -> Goal:
    return Goal("large", "overflow", bool((x > _EXP_RANGE).any()), origins)


def _softmax(visit: Visit) -> Iterator[Goal]:
    x, given = visit.operands[0], visit.attributes
    yield _logits(x.value, x.origins)
    axes = given["axis"] if "axis" in given else given["axes"] or None
    peaks = x.value.max(axes, keepdims=True)
    yield Goal("low", "underflow", ((peaks < -_EXP_RANGE) & np.isfinite(peaks)).any())
    if peaks.size < x.value.size:  # a mask of other values than 0 and 1 leaves one logit a row
        rivals = (x.value > peaks - _CURVE).sum(axes, keepdims=True)
        yield Goal("varied", "rivals", _is_common((rivals > 1) & (np.abs(peaks) < _EXP_RANGE)))


def _attention(visit: Visit) -> Iterator[Goal]:
    q, k = visit.operands[:2]
    scale = visit.attributes.get("scale") or q.value.shape[-1] ** -0.5
    # The last queries of one head, which see every key even under a causal mask.
    queries, keys = (x.value[(0,) * (x.value.ndim - 2)] for x in (q, k))
    if q.origins or k.origins:
        yield _logits(queries[-16:] @ keys.T * scale, q.origins | k.origins)


def _exponential(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    finite = x.value[np.isfinite(x.value) & (x.value > x.dtype.lowest / 2)]  # but for masks
    # In a softmax that is written out, this is what a large maximum leaves of the least.
    yield Goal("large", "underflow", (finite < -2 * _EXP_RANGE).any())
    yield Goal("varied", "curve", ((finite != 0) & (np.abs(finite) < _CURVE)).any())
    if finite.max(initial=0) > 0:
        yield Goal("large", "growth", finite.max() > min(math.log(x.dtype.highest), 88) / 2)


def _saturating(visit: Visit) -> Iterator[Goal]:
    x = visit.operands[0]
    yield Goal("large", "above", (x.value > _EXP_RANGE).any())
    yield Goal("large", "below", (x.value < -_EXP_RANGE).any())
    yield Goal("small", "curve", _is_common(np.abs(x.value) < _CURVE))


def _activation(visit: Visit) -> Iterator[Goal]:
    if (mode := visit.attributes["mode"]) not in ("passthrough", "power"):
        yield from (_bend if mode in _BENT_AT_ZERO else _saturating)(visit)


def _extreme(visit: Visit) -> Iterator[Goal]:
    """A wrong starting value or padding wins only where all else is beyond it."""
    x, y = visit.operands[0], visit.result.value
    if x.dtype.is_signed and y.size and x.value.size > y.size / 2:
        beyond = y * (1.0 if y.min() == x.value.min() and y.max() < x.value.max() else -1.0)
        yield Goal("low", "far", np.mean(beyond > min(_EXP_RANGE, x.dtype.highest / 2)) > 1 / 2)
        yield Goal("low", "past zero", np.mean(beyond > 0) > 1 / 2)


def _off_centre(mean: Array, deviations: Array, dtype: DType) -> Goal:
    """As far out as the dtype still has room for some spread."""
    ratio = min(256.0, 1 / (8 * dtype.epsilon))
    return Goal("shifted", "", np.median(np.abs(mean)) > ratio * np.median(np.abs(deviations)))


def _norm(visit: Visit) -> Iterator[Goal]:
    x, deviations = visit.operands[0], visit.operands[0].value
    if not x.origins or x.dtype.bits <= 8:
        return
    if visit.op in kinds.CENTRING:
        deviations = x.value - (mean := x.value.mean())
        yield replace(_off_centre(mean, deviations, x.dtype), origins=x.origins)
    if epsilon := visit.attributes["epsilon"]:
        yield Goal("small", "epsilon", np.mean(deviations**2) < 4 * epsilon, x.origins)


def _sum(visit: Visit) -> Iterator[Goal]:
    """A small constant beside what is never negative is an epsilon."""
    for x, other in (visit.operands, visit.operands[::-1]) if len(visit.operands) == 2 else ():
        epsilon = other.constant if x.dtype.is_float else None
        if epsilon and 0 < epsilon <= _LARGEST_EPSILON and x.value.min() >= 0:
            yield Goal("small", "epsilon", _is_common(x.value < 4 * epsilon))


def _difference(visit: Visit) -> Iterator[Goal]:
    """A tensor less a statistic of its own, as in a variance that is written out."""
    x, mean = visit.operands[0], visit.operands[-1]
    count = math.prod(n for n, step in zip(mean.value.shape, mean.value.strides) if step)  # noqa: B905
    is_statistic = count < x.value.size and mean.origins and mean.origins <= x.origins
    if is_statistic and x.dtype.is_float and x.dtype.bits > 8 and visit.result.value.max() > 0:
        yield _off_centre(mean.value, visit.result.value, x.dtype)


def _selection(visit: Visit) -> Iterator[Goal]:
    """Each operand of a clamp is the result somewhere."""
    for position, x in enumerate(visit.operands):
        wins = visit.result.value == x.value
        for other in visit.operands:
            wins = wins if other is x else wins & _differ(x, other)
        if x.constant is None or math.isfinite(x.constant):
            yield Goal("sides", str(position), _is_common(wins))


def _bend(visit: Visit) -> Iterator[Goal]:
    x, given = visit.operands[0], visit.attributes
    edge = given["alpha"] if visit.op == "thresholded_relu" else given.get("lambd", 0)
    if x.origins and x.dtype.is_signed:
        yield Goal("sides", "above", _is_common(x.value > edge), x.origins)
        below = x.value < (-edge if visit.op == "shrink" else edge)
        yield Goal("sides", "below", _is_common(below), x.origins)


def _truths(truth: Array, origins: frozenset[str] = frozenset()) -> Iterator[Goal]:
    yield Goal("sides", "true", bool(truth.any()), origins)
    yield Goal("sides", "false", not truth.all(), origins)


def _comparison(visit: Visit) -> Iterator[Goal]:
    a, b = visit.operands[0], visit.operands[-1]
    if a.value is b.value:  # a test for NaN
        return
    edge = b.constant if a.origins else a.constant
    for goal in _truths(visit.result.value):
        yield replace(goal, edge=edge)
    if edge is not None and math.isfinite(edge):
        yield Goal("edges", "equal", (a.value == b.value).any(), edge=edge)


def _finiteness(visit: Visit) -> Iterator[Goal]:
    for goal in _truths(visit.result.value):
        yield replace(goal, edge=math.nan if visit.op == "isnan" else math.inf)


def _choice(visit: Visit) -> Iterator[Goal]:
    if (condition := visit.operands[0]).origins:
        yield from _truths(condition.value, condition.origins)


def _switch(visit: Visit) -> Iterator[Goal]:
    """Its result is the list of its cases."""
    chosen, cases = visit.operands[0].value, visit.result.value
    for case in cases.tolist():
        yield Goal("sides", str(case), (chosen == case).any(), edge=case)
    yield Goal("sides", "default", not np.isin(chosen, cases).all(), edge=cases.max(initial=0) + 1)


def _loop(visit: Visit) -> Iterator[Goal]:
    """Its result is how often it turned."""
    yield Goal("turns", "several", bool(visit.result.value >= _TURNS))
    yield Goal("turns", "none", bool(visit.result.value == 0))


def _rounding(visit: Visit) -> Iterator[Goal]:
    x, y = visit.operands[0], visit.result
    if x.dtype.is_float and (visit.op in kinds.ROUNDINGS or y.dtype.is_integer):
        yield Goal("large", "whole part", _is_common(np.abs(y.value * 1.0) > 2))
    if visit.attributes.get("saturate") and y.dtype.highest < min(1e6, x.dtype.highest):
        yield Goal("sides", "highest", (y.value == y.dtype.highest).any())
        yield Goal("sides", "lowest", (y.value == y.dtype.lowest).any())


def _shift(visit: Visit) -> Iterator[Goal]:
    if (count := visit.operands[-1]).origins:
        inside = (count.value > 0) & (count.value < visit.result.dtype.bits)
        yield Goal("varied", "count", _is_common(inside), count.origins)


GOALS: dict[str, Callable[[Visit], Iterator[Goal]]] = {
    **dict.fromkeys(SOFTMAXES, _softmax),
    **dict.fromkeys(SATURATING, _saturating),
    **dict.fromkeys(NORMS, _norm),
    **dict.fromkeys(("exp", "exp2", "expm1"), _exponential),
    **dict.fromkeys(("reduce_max", "reduce_min", "max_pool"), _extreme),
    **dict.fromkeys(("clip", "maximum", "minimum"), _selection),
    **dict.fromkeys(_BENT_AT_ZERO | {"thresholded_relu", "shrink"}, _bend),
    **dict.fromkeys(kinds.COMPARISONS, _comparison),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), _finiteness),
    **dict.fromkeys(("where", "cond"), _choice),
    **dict.fromkeys(("reduce_any", "reduce_all"), lambda visit: _truths(visit.result.value)),
    **dict.fromkeys(kinds.ROUNDINGS | {"convert", "quantize_linear"}, _rounding),
    **dict.fromkeys(("left_shift", "right_shift"), _shift),
    "activation": _activation,
    "attention": _attention,
    "add": _sum,
    "subtract": _difference,
    "switch": _switch,
    "loop": _loop,
}
