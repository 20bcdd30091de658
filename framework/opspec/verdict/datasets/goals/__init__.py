"""What must arrive at an op for its usual mistakes to show.

An op gets its goals by its name if it is one of a kind, and else by its traits. A composite that
neither covers gets those of the ops in its formula.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opspec.verdict.datasets.goals import edges, magnitudes
from opspec.verdict.datasets.goals.goal import Goal
from opspec.verdict.semantics.protocol import Operand, Visit
from opspec_lowering.ops import Trait, has_trait

Stress = Callable[[Visit], Iterator[Goal]]

BY_NAME: dict[str, Stress] = {
    "activation": magnitudes.stress_activation,
    "attention": magnitudes.stress_attention,
    "add": magnitudes.stress_addition,
    "subtract": magnitudes.stress_subtraction,
    **dict.fromkeys(("thresholded_relu", "shrink"), edges.stress_kink),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), edges.stress_finiteness),
    **dict.fromkeys(("where", "cond"), edges.stress_choice),
    **dict.fromkeys(("reduce_any", "reduce_all"), edges.stress_truth),
    **dict.fromkeys(("convert", "quantize_linear"), edges.stress_rounding),
    **dict.fromkeys(("left_shift", "right_shift"), edges.stress_shift),
    "switch": edges.stress_switch,  # only MLIR has these two
    "loop": edges.stress_loop,
}
_BY_TRAIT: dict[Trait, Stress] = {
    Trait.SOFTMAX: magnitudes.stress_softmax,
    Trait.SATURATING: magnitudes.stress_saturating,
    Trait.NORM: magnitudes.stress_norm,
    Trait.EXPONENTIAL: magnitudes.stress_exponential,
    Trait.EXTREME: magnitudes.stress_extreme,
    Trait.CLAMP: edges.stress_clamp,
    Trait.BENT_AT_ZERO: edges.stress_kink,
    Trait.COMPARISON: edges.stress_comparison,
    Trait.ROUNDING: edges.stress_rounding,
    Trait.GATHER: edges.stress_gather,
}
# The data by readers serves these ops, and their formulas hold nothing more to stress.
_PLAIN = (Trait.PRODUCT, Trait.SUM, Trait.MOVE, Trait.SELECTION)


def list_goals(visit: Visit) -> Iterator[Goal]:
    origins = frozenset().union(*(x.origins for x in visit.operands))
    if origins and (stress := _find_stress(visit.op)) and all(x.value.size for x in visit.operands):
        for goal in stress(visit):
            yield goal if goal.origins else replace(goal, origins=origins)


def needs_formula(visit: Visit) -> bool:
    """Whether a composite's own goals may miss something. A trait says nothing of its integers."""
    if visit.op in BY_NAME or has_trait(visit.op, *_PLAIN) or not visit.result.origins:
        return False
    if has_trait(visit.op, Trait.LABELLED):  # its tests of a label's range are no branches to reach
        return False
    return not _find_stress(visit.op) or not all(x.dtype.is_float for x in visit.operands[1:])


def list_output_goals(y: Operand) -> Iterator[Goal]:
    if not (y.origins and y.value.size):
        return
    finite = y.value[np.abs(y.value) <= y.dtype.highest] if y.dtype.is_float else y.value
    yield Goal("finite", "", finite.size > 0.9 * y.value.size, y.origins)
    is_varied = finite.any() and (y.value.size == 1 or finite.min() != finite.max())
    yield Goal("varied", "", bool(is_varied), y.origins)


def _find_stress(op: str) -> Stress | None:
    by_trait = (stress for trait, stress in _BY_TRAIT.items() if has_trait(op, trait))
    return BY_NAME.get(op) or next(by_trait, None)
