"""A model's first wrong layer as a program of its own, for a search to start from."""

import dataclasses
from dataclasses import dataclass

from opspec.backends.protocol import CompileTask, Target
from opspec.errors import SpecError
from opspec.program.case import Case, make_case
from opspec.program.program import Program
from opspec.result.outcome import GIVEN, Outcome
from opspec.run.prepared import PreparedCase
from opspec.run.runner import Runner
from opspec.tools.reduce.editing import rebuild_program, store_array
from opspec.tools.reduce.mlir_kind import cut_function
from opspec.verdict.layers.judging import JudgedLayer


@dataclass(frozen=True)
class LoneLayer:
    """A layer that is wrong by itself too, with the device's inputs to it as its data."""

    name: str
    program: Program
    outcome: Outcome


def find_first_layer(
    runner: Runner, case: Case, target: Target
) -> tuple[Outcome, LoneLayer | None]:
    """Runs the case, and then its first wrong layer alone, if it has one."""
    prepared = PreparedCase(case, [target], runner.options)
    (outcome,) = runner.finish(prepared)
    layered = prepared.layered.get(target.name)
    if not (outcome.wrong and layered and (first := layered.first_wrong)):
        return outcome, None
    try:
        program = _isolate_layer(prepared.task(target), first)
    except SpecError:
        program = None
    if not program:
        return outcome, None
    alone = runner.run(make_case(program), target, data="given", layers=False, by_folder=None)
    return outcome, LoneLayer(first.layer.name, program, alone) if alone.wrong else None


def _isolate_layer(task: CompileTask, first: JudgedLayer) -> Program | None:
    """In the form that the compiler got, since our lowering of it would be another program."""
    given, wanted = first.program.inputs, list(first.program.graph.outputs.values())
    if task.program.mlir_file:
        return cut_function(task.program, given, wanted)
    if task.onnx_file:
        from opspec.frontends.onnx.pieces import cut_model  # which needs the extra

        return cut_model(task.program, given, wanted)
    return _rebuild_layer(first)


def _rebuild_layer(first: JudgedLayer) -> Program | None:
    program = dataclasses.replace(first.program, data_set=GIVEN)
    inputs = first.program.inputs
    sources = {x.name: store_array(inputs[x.name], x.type) for x in program.graph.inputs}
    outputs = {y.name: y.name for y in program.graph.outputs.values()}
    return rebuild_program(program, sources=sources, outputs=outputs)
