"""Evaluates a program for its values alone, and notes which goals its ops meet."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from opspec.errors import SpecError
from opspec.program.program import Program
from opspec.verdict.datasets.goals import list_goals, list_output_goals, needs_formula
from opspec.verdict.datasets.goals.goal import Goal
from opspec.verdict.semantics import find_semantics
from opspec.verdict.semantics.protocol import Observation, Semantics, Site, Visit
from opspec_lowering.graph import Array
from opspec_lowering.ops import Trait, has_trait

_OP_OVERHEAD = 2048  # in elements
# Beyond this, devices promise nothing of sin and cos that is worth testing.
_LARGEST_ANGLE = 64.0

GoalKey = tuple[Site, str, str]  # the op, and the goal's kind and label


@dataclass
class Probe:
    """What one set of inputs reaches."""

    program: Program
    goals: dict[GoalKey, Goal] = field(default_factory=dict)
    # Where a value leaves the range of its dtype, or the domain of its op.
    strays: set[Hashable] = field(default_factory=set)
    # Those of them where it became NaN or infinite, which a later op may be there to catch.
    non_finite: set[Hashable] = field(default_factory=set)
    poles: set[Hashable] = field(default_factory=set)  # those of these with a zero at a pole
    fixed: set[str] = field(default_factory=set)  # these two are as in an `Observation`
    narrow: set[str] = field(default_factory=set)
    work: int = 0  # about as long as this many elements take
    has_results: bool = False  # not if the evaluation failed, or gave nothing but NaN
    is_finite: bool = False  # whether every result is

    @property
    def met(self) -> set[GoalKey]:
        return {key for key, goal in self.goals.items() if goal.is_met and self.has_results}

    def note_visit(self, visit: Visit) -> None:
        self.work += visit.result.value.size + _OP_OVERHEAD
        if _leaves_domain(visit, self.program.casts_saturate):
            self.strays.add(visit.site)
        elif _turns_non_finite(visit):
            self.strays.add(visit.site)
            self.non_finite.add(visit.site)
            if has_trait(visit.op, Trait.PARTIAL) and not visit.operands[-1].value.all():
                self.poles.add(visit.site)
        for goal in _find_goals(visit):
            self._note_goal(visit.site, goal)
            if goal.is_overdone:
                self.strays.add(visit.site)
        if visit.show_formula and needs_formula(visit):
            visit.show_formula()

    def note_end(self, observation: Observation) -> None:
        self.strays.update(observation.undefined)
        self.fixed, self.narrow = set(observation.fixed), set(observation.narrow)
        for name, y in observation.outputs.items():
            for goal in list_output_goals(y):
                self._note_goal(Site(("output", name), self.program.graph.location, name), goal)
        values = [y.value for y in observation.outputs.values()]
        self.has_results = not all(np.isnan(each).all() for each in values)
        self.is_finite = all(np.isfinite(each).all() for each in values)

    def _note_goal(self, site: Site, goal: Goal) -> None:
        """An op that runs many times need meet a goal only once."""
        key = site, goal.kind, goal.label
        if goal.is_met or key not in self.goals:
            self.goals[key] = goal


def probe(program: Program, inputs: Mapping[str, Array]) -> Probe:
    return probe_semantics(find_semantics(program), inputs)


@np.errstate(all="ignore")
def probe_semantics(semantics: Semantics, inputs: Mapping[str, Array]) -> Probe:
    """As `probe`, for a caller that tries many inputs."""
    found = Probe(semantics.program)
    try:
        found.note_end(semantics.observe(inputs, found.note_visit))
    except SpecError:  # a loop that does not end, an assertion, or a user's op that refuses
        found.strays.add("the whole program")
    return found


def _find_goals(visit: Visit) -> Iterable[Goal]:
    goals = list_goals(visit)
    if not visit.is_taken:  # of a branch that is never taken, one warning is enough
        return (dataclasses.replace(goal, is_met=False, warning="") for goal in goals)
    # A gradient's rule has casts that a kernel may skip, and guards that nobody wrote.
    if visit.is_gradient_step and visit.op == "convert":
        return ()
    if visit.is_gradient_step and visit.op in ("equal", "not_equal", "where"):
        return (dataclasses.replace(goal, warning="") for goal in goals)
    return goals


def _leaves_domain(visit: Visit, casts_saturate: bool) -> bool:
    if not visit.operands or not visit.result.value.size:
        return False
    x, y = visit.operands[0], visit.result
    if has_trait(visit.op, Trait.PERIODIC) and (np.abs(x.value) > _LARGEST_ANGLE).any():
        return True
    if y.dtype.is_integer and has_trait(visit.op, Trait.DIVISION):
        return not visit.operands[-1].value.all()
    if y.dtype.is_integer and x.dtype.is_float and visit.op in ("convert", "quantize_linear"):
        # Kernels leave a cast to 32 bits or more to the hardware, which does not saturate alike.
        if visit.attributes.get("saturate") or (casts_saturate and y.dtype.bits <= 16):
            return False
        is_beyond = (y.value == y.dtype.highest) & (x.value >= y.dtype.highest + 1.0)
        is_beyond |= (y.value == y.dtype.lowest) & (x.value <= y.dtype.lowest - 1.0)
        return bool((is_beyond | np.isnan(x.value)).any())
    return False


def _turns_non_finite(visit: Visit) -> bool:
    y = visit.result
    if (
        not (visit.operands and y.dtype.is_float)
        or np.abs(y.value).max(initial=0) <= y.dtype.highest
    ):
        return False
    # An infinity that is only passed on, as a mask's is, does no harm.
    passes_one_on = any(np.isinf(each.value).any() for each in visit.operands)
    return bool(np.isnan(y.value).any()) or not passes_one_on
