"""The meaning of a user's MLIR function that a front end of ours has made a graph of."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from opspec.mlir.extents import ExtentSearch
from opspec.mlir.machine import Need, Trace
from opspec.mlir.ops.floats import DOMAINS
from opspec.program.data import Source
from opspec.program.liberties import Liberties, limit_to_op
from opspec.program.mlir import UNFINISHED
from opspec.program.program import Program, Translate
from opspec.reference.bounded import Bounded
from opspec.reference.evaluation import Sink
from opspec.reference.walks import Evaluation
from opspec.verdict.semantics.graph import GraphSemantics, find_index_extents
from opspec.verdict.semantics.protocol import Observation, Visit
from opspec_lowering.graph import Array, Location, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import Trait, has_trait

_MOST_TURNS = 8  # that an input is given if it is a loop's bound


class TranslatedSemantics(GraphSemantics):
    # Fused code may skip a rounding to 16 bits, and a scatter rounds its target after each update.
    liberties = frozenset(
        {"excess_precision", *(limit_to_op(x, "scatter_nd") for x in ("narrow", "narrow_sums"))}
    )

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        assert program.mlir_file
        self._file = program.mlir_file
        self.checks = self._file.checks
        self.unstated_inputs = self._file.bare_inputs
        self.has_example_data = self._file.quotes_its_inputs

    def evaluate(self, allow: Liberties) -> Evaluation:
        return super().evaluate(allow | self.liberties)

    def stream(self, allow: Liberties, sink: Sink) -> Evaluation | None:
        return super().stream(allow | self.liberties, sink)

    def observe(self, inputs: Mapping[str, Array], watch: Callable[[Visit], None]) -> Observation:
        narrow: set[str] = set()

        def note(visit: Visit) -> None:
            narrow.update(*(need.origins for need in _list_integer_needs(visit)))
            watch(visit)

        return replace(super().observe(inputs, note), narrow=narrow)

    def vary_extents(self) -> Iterator[tuple[Mapping[str, Source], Mapping[str, Shape]]]:
        program, axes = self.program, self._file.open_extents
        if axes and program.translate:
            types = {x.name: x.type for x in program.graph.inputs}
            search = ExtentSearch(GraphExplorer(program.translate), types, axes, program.seed)
            for sources, shapes in search.resize():
                yield sources, dict(zip(program.graph.outputs, shapes, strict=True))


class GraphExplorer:
    """Tells what a translated function's ops ask of its inputs, as the interpreter does."""

    def __init__(self, translate: Translate) -> None:
        self._translate = translate

    @np.errstate(all="ignore")
    def explore(self, inputs: Mapping[str, Array], steps: int) -> tuple[list[Bounded], Trace]:
        types = (TensorType(BY_NUMPY_NAME[x.dtype.name], x.shape) for x in inputs.values())
        semantics, trace = GraphSemantics(self._translate((*map(Ref, inputs, types),))), Trace()
        integers = {x.name for x in semantics.program.graph.inputs if x.type.dtype.is_integer}

        def note(visit: Visit) -> None:
            for need in (*_list_integer_needs(visit), *_list_value_needs(visit)):
                # The indices that a float was looked up by have no say in its size.
                own = need.origins - integers if isinstance(need.low, float) else None
                trace.needs += [replace(need, origins=own or need.origins)] if need.origins else []

        observation = semantics.observe(inputs, note)
        trace.undefined = dict.fromkeys(observation.undefined)
        return [Bounded(y.value, y.dtype) for y in observation.outputs.values()], trace


@np.errstate(all="ignore")
def find_unfinished_loop(program: Program) -> Location | None:
    """One that has too few turns for the program's data."""
    found = []

    def note(visit: Visit) -> None:
        if _ends_loop(visit) and visit.operands[0].value.any():
            found.append(visit.site.location)

    reasons = (node.arguments.get("reason", "") for node, _ in runs(program.graph.nodes))
    if any(each.endswith(UNFINISHED) for each in reasons):
        GraphSemantics(program).observe(program.inputs, note)
    return found[0] if found else None


def _ends_loop(visit: Visit) -> bool:
    is_marked = visit.op == "undefined_where" and visit.is_taken
    return is_marked and visit.attributes["reason"].endswith(UNFINISHED)


def _list_integer_needs(visit: Visit) -> Iterator[Need]:
    """Of positions, shifts and the bounds of loops."""
    if extents := find_index_extents(visit.op, visit.attributes):
        indices = visit.operands[visit.op != "one_hot"]
        is_met = bool(((indices.value >= 0) & (indices.value < extents)).all())
        distinct_in = extents if visit.attributes.get("reduction") == "none" else ()
        yield Need(indices.origins, 0, min(extents) - 1, is_met, distinct_in)
    elif has_trait(visit.op, Trait.LABELLED):
        x, labels = visit.operands[:2]
        yield Need(labels.origins, 0, x.value.shape[visit.attributes["axis"]] - 1, True)
    elif visit.op in ("left_shift", "right_shift"):
        yield Need(visit.operands[1].origins, 0, visit.result.dtype.bits - 1, True)
    elif _ends_loop(visit):
        yield Need(visit.operands[0].origins, 1, _MOST_TURNS, not visit.operands[0].value.any())


def _list_value_needs(visit: Visit) -> Iterator[Need]:
    if not visit.operands or not visit.is_taken:
        return
    x, y, last = visit.operands[0], visit.result, visit.operands[-1]
    if visit.op in DOMAINS and y.dtype.is_float:
        is_outside = np.isnan(y.value) & ~np.isnan(x.value)
        yield Need(x.origins, *DOMAINS[visit.op], not is_outside.any())
    elif has_trait(visit.op, Trait.DIVISION) and y.dtype.is_integer:
        yield Need(last.origins, 1, 64, bool(last.value.all()))
    elif visit.op == "convert" and x.dtype.is_float and y.dtype.is_integer:
        is_outside = (x.value <= y.dtype.lowest - 1.0) | (x.value >= y.dtype.highest + 1.0)
        yield Need(x.origins, 0.0, 100.0, not is_outside.any())
    elif has_trait(visit.op, Trait.COMPARISON) and x.dtype.is_integer:
        for own, other in ((x, last), (last, x)):  # as a length is compared with positions
            if not other.origins and other.value.size > 1 and other.constant is None:
                yield Need(own.origins, int(other.value.min()), int(other.value.max()), True)
