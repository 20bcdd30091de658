"""Evaluates a program for its values alone, and notes what arrives at each op."""

import dataclasses
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from opspec.errors import SpecError
from opspec.program.program import Program
from opspec.reference import kinds
from opspec.reference.bounded import Bounded
from opspec.reference.evaluation import Walk, values_of
from opspec.reference.sampling import Apply, Samples
from opspec.verdict.datasets.goals import list_goals, list_output_goals
from opspec.verdict.datasets.visits import Goal, Operand, Visit
from opspec_lowering.graph import Array, Location, Node, Number, Ref
from opspec_lowering.graph.subgraphs import runs

if TYPE_CHECKING:
    from opspec.mlir.machine import Value
    from opspec.mlir.syntax import Op

_OP_OVERHEAD = 2048  # in elements
_MLIR_STEPS = 10_000
# Beyond this, devices promise nothing of sin and cos that is worth testing.
_LARGEST_ANGLE = 64.0
_PERIODIC = {"sin", "cos", "tan"}
_WITH_POLES = {"divide", "reciprocal", "rsqrt", "log"}

GoalKey = tuple[Hashable, str, str]  # the op's place, and the goal's kind and label


@dataclass
class Probe:
    """What one set of inputs reaches."""

    goals: dict[GoalKey, Goal] = field(default_factory=dict)
    # Where a value leaves the range of its dtype, or the domain of its op.
    strays: set[Hashable] = field(default_factory=set)
    # Those of them where it became NaN or infinite, which a later op may be there to catch.
    non_finite: set[Hashable] = field(default_factory=set)
    poles: set[Hashable] = field(default_factory=set)  # those of these with a zero at a pole
    has_undefined_cast: bool = False  # of a float to an integer that cannot hold it
    ops: dict[Hashable, tuple[Location, str]] = field(default_factory=dict)  # as messages name them
    # The inputs behind positions that must differ, which no other data may replace.
    fixed: set[str] = field(default_factory=set)
    # Those behind a size, an index or a loop's bound, which cannot take a dtype's whole range.
    narrow: set[str] = field(default_factory=set)
    work: int = 0  # about as long as this many elements take
    has_results: bool = True  # not if the evaluation failed, or gave nothing but NaN
    is_finite: bool = False  # whether every result is
    casts_saturate: bool = True  # as the program has it

    @property
    def met(self) -> set[GoalKey]:
        return {key for key, goal in self.goals.items() if goal.is_met and self.has_results}

    def note_visit(self, place: Hashable, visit: Visit) -> None:
        self.work += visit.result.value.size + _OP_OVERHEAD
        if _leaves_domain(visit, self.casts_saturate):
            self.strays.add(place)
            self.has_undefined_cast |= visit.op == "convert" and not self.casts_saturate
        elif _turns_non_finite(visit):
            self.strays.add(place)
            self.non_finite.add(place)
            if visit.op in _WITH_POLES and not visit.operands[-1].value.all():
                self.poles.add(place)

    def note_goal(self, place: Hashable, goal: Goal) -> None:
        """An op that runs many times need meet a goal only once."""
        key = place, goal.kind, goal.label
        if goal.is_met or key not in self.goals:
            self.goals[key] = goal

    def note_outputs(self, outputs: Mapping[str, Operand]) -> None:
        for name, y in outputs.items():
            for goal in list_output_goals(y):
                self.note_goal(("output", name), goal)
        self.has_results = not all(np.isnan(y.value).all() for y in outputs.values())
        self.is_finite = all(np.isfinite(y.value).all() for y in outputs.values())


def probe(program: Program, inputs: Mapping[str, Array]) -> Probe:
    found = Probe(casts_saturate=program.casts_saturate)
    try:
        with np.errstate(all="ignore"):
            (_probe_graph if program.has_graph else _probe_mlir)(program, inputs, found)
    except SpecError:  # a loop that does not end, an assertion, or a user's op that refuses
        found.strays.add("the whole program")
        found.has_results = False
    return found


def has_undefined_cast(program: Program) -> bool:
    """Whether its data takes a float beyond an integer's range, where that is left undefined."""
    casts = (node for node, _ in runs(program.graph.nodes) if node.op == "convert")
    if program.casts_saturate or not any(x.results[0].type.dtype.is_integer for x in casts):
        return False
    return probe(program, program.inputs).has_undefined_cast


def _leaves_domain(visit: Visit, casts_saturate: bool) -> bool:
    if not visit.operands or not visit.result.value.size:
        return False
    x, y = visit.operands[0], visit.result
    if visit.op in _PERIODIC and (np.abs(x.value) > _LARGEST_ANGLE).any():
        return True
    if y.dtype.is_integer and visit.op in kinds.DIVISIONS:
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


class _Walk(Walk):
    """It overflows wherever a device may."""

    def __init__(self) -> None:
        super().__init__(sampled=False, watches=False)

    def kept(self, name: str, y: Bounded) -> Bounded:
        if not y.dtype.is_float or not (beyond := np.abs(y.value) > y.dtype.highest).any():
            return y
        return Bounded(np.where(beyond, y.value * np.inf, y.value), y.dtype)


class _GraphWalk(_Walk):
    def __init__(self, program: Program, found: Probe) -> None:
        super().__init__()
        self.origins = {ref.name: frozenset([ref.name]) for ref in program.graph.inputs}
        self.goals: list[tuple[str, Goal]] = []
        self.untaken: set[str] = set()  # what the names in a branch that is not taken start with
        self._integers = {ref.name for ref in program.graph.inputs if ref.type.dtype.is_integer}
        self._found = found

    def step(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], samples: Samples
    ) -> Sequence[Bounded]:
        def operand(x: Ref | Number) -> Operand:
            if isinstance(x, Number):
                return Operand(np.array(x.value), x.type.dtype, frozenset())
            origins = self.origins.get(x.name, frozenset())
            return Operand(operands[x.name].value, x.type.dtype, origins)

        made, given = super().step(node, apply, operands, samples), [*map(operand, node.operands)]
        origins, name = frozenset().union(*(x.origins for x in given)), node.results[0].name
        self.origins.update(dict.fromkeys((ref.name for ref in node.results), origins))
        result = Operand(made[0].value, made[0].dtype, origins)
        visit = Visit(kinds.by_kind(node).op, given, result, node.arguments)
        self._found.note_visit(_place(name), visit)
        op = f"{node.op}, in the gradient of {node.step.op}," if node.step else node.op
        self._found.ops[_place(name)] = node.location, op
        self.goals += [(name, goal) for goal in _find_goals(node, visit)]
        if visit.op == "cond":  # both of its sides were evaluated
            self.untaken.add(f"{name}/{'otherwise' if given[0].value.all() else 'then'}/")
        if visit.op in kinds.SCATTERS and node.arguments["reduction"] == "none":
            self._found.fixed |= operand(node.arguments["indices"]).origins & self._integers
        return made


def _find_goals(node: Node, visit: Visit) -> Iterable[Goal]:
    """A gradient's rule has casts that a kernel may skip, and guards that nobody wrote."""
    goals = list_goals(visit)
    if node.step and node.op == "convert":
        return ()
    if node.step and node.op in ("equal", "not_equal", "where"):
        return (dataclasses.replace(goal, warning="") for goal in goals)
    return goals


def _place(name: str) -> str:
    """The same for every step of a loop."""
    return re.sub(r"/\d+(?=/)", "", name)


def _probe_graph(program: Program, inputs: Mapping[str, Array], found: Probe) -> None:
    walk = _GraphWalk(program, found)
    outputs = values_of(program.graph, {**inputs, **program.constants}, walk)
    untaken = tuple(walk.untaken)
    for name, goal in walk.goals:
        # Of a branch that is never taken, one warning is enough.
        unmet = name.startswith(untaken) and dataclasses.replace(goal, is_met=False, warning="")
        found.note_goal(_place(name), unmet or goal)
    origins = {n: walk.origins.get(y.name, frozenset()) for n, y in program.graph.outputs.items()}
    found.note_outputs({n: Operand(y.value, y.dtype, origins[n]) for n, y in outputs.items()})


def _probe_mlir(program: Program, inputs: Mapping[str, Array], found: Probe) -> None:
    from opspec.mlir.interpreter import find_interpreter  # most runs have no MLIR file

    def watch(
        op: "Op",
        kind: str,
        operands: Sequence["Value"],
        y: "Value",
        attributes: Mapping[str, float],
    ) -> None:
        result, *given = (Operand(x.array, x.dtype, x.origins) for x in (y, *operands))
        visit = Visit(kind, given, result, attributes)
        found.note_visit((op, kind), visit)
        found.ops[op, kind] = op.location, op.name
        for goal in list_goals(visit):
            found.note_goal((op, kind), goal)

    results, trace = find_interpreter(program).explore(inputs, _MLIR_STEPS, _Walk(), watch)
    found.strays.update(trace.undefined)
    found.narrow = trace.narrow
    found.fixed.update(*(need.origins for need in trace.needs if need.distinct_in))
    outputs = dict(zip(program.graph.outputs, results, strict=True))
    found.note_outputs(
        {n: Operand(y.value, y.dtype, frozenset(inputs)) for n, y in outputs.items()}
    )
    if any(y.shape != program.graph.outputs[name].type.shape for name, y in outputs.items()):
        found.has_results = False
