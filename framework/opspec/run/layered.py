"""Runs a case once more, with the cuts between its layers as further outputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property

from opspec.backends.assumptions import find_broken
from opspec.backends.emitting import find_emission
from opspec.backends.failure import Failure, Unsupported
from opspec.backends.protocol import CompileTask, Executable
from opspec.base.notices import report_step
from opspec.errors import SpecError
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.result import findings
from opspec.result.outcome import GIVEN, Verdict
from opspec.result.status import name_status
from opspec.run.buffers import find_unequal_bits
from opspec.verdict.datasets.naming import RESIZED
from opspec.verdict.hints import Hint
from opspec.verdict.layers.choosing import is_coarse
from opspec.verdict.layers.cutting import Layering, cut_graph, find_uncut_loop
from opspec.verdict.layers.judging import JudgedLayer, LayeredCall
from opspec.verdict.layers.whole import combine_verdicts, find_strays, leave_out_layers
from opspec.verdict.oracle import Oracle
from opspec.verdict.semantics import find_semantics
from opspec_lowering.emit.emission import Assumption
from opspec_lowering.graph import Array, Ref
from opspec_lowering.graph.folding import fold_calls

_MOST_HINTED = 4  # wrong layers, to try other liberties on


def judge_reference(oracle: Oracle, allow: Liberties) -> Verdict:
    """The verdict that a right result would get as a whole."""
    criteria = oracle.get_criteria(allow)
    derived = criteria.expectations[: len(oracle.program.graph.outputs)]
    return criteria.judge({each.name: each.rounded for each in derived})


class LayeredRun:
    """Adds its layers to each verdict on one case on one target, where they are called for."""

    def __init__(
        self,
        task: CompileTask,
        is_asked: bool,
        compile_alone: Callable[[CompileTask], Executable],
        is_on: bool = False,
    ) -> None:
        """`is_on` says that the case is known to call for layers, as an export is."""
        self._task, self._is_asked, self._compile_alone = task, is_asked, compile_alone
        self._is_on = is_asked or is_on
        self.first_wrong: JudgedLayer | None = None
        self.has_settled_gaps = False  # whether layers passed what was inconclusive as a whole
        # Of the last data set, which is judged again when a failure is confirmed.
        self._last: tuple[LayeredCall, list[JudgedLayer]] | None = None
        self._written: Mapping[str, Array] = {}  # what the graph as written gave beside those

    def refine(
        self, whole: Verdict, oracle: Oracle, outputs: Mapping[str, Array], allow: Liberties
    ) -> Verdict:
        """`whole` is the oracle's verdict on these outputs. Raises Failure."""
        if whole.status == "bad_spec" or not self._is_called_for(whole, oracle, allow):
            return whole
        is_again = self._last and self._last[0].program is oracle.program
        if is_again and find_unequal_bits(self._written, outputs):
            self._last = None  # its layers may differ on this call too
        self._written = outputs
        try:
            call, layers = self._judge_layers(oracle.program, allow | self._liberties)
        except Failure as failure:
            if self._is_asked and whole.status != "wrong_result":
                found = (findings.InLayers(), *failure.findings)
                raise Failure(failure.status, failure.stage, *found) from None
            why = f"{name_status(failure.status)}: {failure.outcome.headline}"
            return leave_out_layers(whole, why)
        wrong = (each for each in layers if each.verdict.status == "wrong_result")
        self.first_wrong = self.first_wrong or next(wrong, None)
        if self._ends != oracle.program.graph.outputs.keys() and whole.status == "inconclusive":
            whole = leave_out_layers(whole, "this target computes a gradient in one piece")
            return combine_verdicts(whole, layers, ()) if self.first_wrong else whole
        strays = find_strays(oracle, allow, outputs, call.outputs)
        verdict = combine_verdicts(whole, layers, strays)
        self.has_settled_gaps |= verdict.ok and not whole.ok
        if verdict.ok and self._left_whole:
            warning = f"part of it was judged as one layer: {self._left_whole}"
            return replace(verdict, warnings=(*verdict.warnings, warning))
        return verdict

    def add_to_hint(
        self, hint: Hint, oracle: Oracle, outputs: Mapping[str, Array], allow: Liberties
    ) -> None:
        """The layers come first: it costs little to find that no liberty excuses one."""
        layers = self._last[1] if self._last and self._last[0].program is oracle.program else []
        wrong = [each for each in layers if each.verdict.status == "wrong_result"]
        for each in sorted(wrong, key=lambda each: -each.verdict.used)[:_MOST_HINTED]:
            hint.add(Oracle(each.rule), each.outputs, allow | self._liberties)
        if not wrong or oracle.judge_values(outputs, allow).status == "wrong_result":
            hint.add(oracle, outputs, allow)

    def plan(self, given: Oracle, allow: Liberties) -> bool:
        """Whether a right result would be judged by layers, for when there is no result yet."""
        if not self._is_asked and (self._refusal or not self._layering.cuts):
            return False
        return self._is_called_for(judge_reference(given, allow), given, allow)

    def get_layered_task(self) -> CompileTask:
        """Raises Unsupported."""
        if self._refusal:
            raise Unsupported(self._refusal)
        try:
            return self._layered_task
        except SpecError as error:
            raise Unsupported(error.message) from None

    def _is_called_for(self, whole: Verdict, oracle: Oracle, allow: Liberties) -> bool:
        program = oracle.program
        if program.data_set in RESIZED:  # it has another graph
            return False
        if self._refusal:
            return self._is_asked and not self._is_one_layer
        if not self._layering.cuts:
            return False
        if program.data_set == GIVEN and not self._is_on:
            has_rule = any(each.has_pass_rule for each in program.tolerance.values())
            is_weak = whole.status == "inconclusive" or is_coarse(self._layering, oracle, allow)
            self._is_on = is_weak and not has_rule
        is_first_failure = not self._last or self._last[0].program is program
        return self._is_on or (whole.status == "wrong_result" and is_first_failure)

    @cached_property
    def _liberties(self) -> Liberties:
        return find_semantics(self._task.program).liberties

    @cached_property
    def _refusal(self) -> str:
        program, backend = self._task.program, self._task.target.backend
        if program.mlir_file and not program.inner_values:
            return "this MLIR has no graph of ours to cut; `opspec explain` judges its dispatches"
        if not backend.takes_any_graph:
            return "a kernel cannot give the values inside it"
        return self._left_whole if self._left_whole and not self._layering.cuts else ""

    @cached_property
    def _left_whole(self) -> str:
        loop = find_uncut_loop(self._task.program.graph)
        return f"the {loop.op} at {loop.location} cannot give the values inside it" if loop else ""

    @cached_property
    def _layering(self) -> Layering:
        def may_cut(x: Ref) -> bool:
            is_packed = x.type.dtype.bits < 8 and x.type.dtype.kind != "bool"
            return x.name in self._exposed and not is_packed

        return cut_graph(self._task.program.graph, may_cut, self._ends)

    @cached_property
    def _is_one_layer(self) -> bool:
        program = self._task.program
        layering = cut_graph(program.graph, lambda _: True, program.graph.outputs)
        return program.has_graph and not layering.cuts and not self._left_whole

    @cached_property
    def keeps_calls(self) -> bool:
        """Whether a `grad` or a recurrent layer reaches the compiler as one op."""
        task = self._task
        has_calls = bool(task.program.graph.calls) and not (
            task.program.mlir_file or task.onnx_file
        )
        return has_calls and task.target.backend.emit(task) is not None

    @cached_property
    def _exposed(self) -> set[str]:
        """The tensors that the compiler's own program has too."""
        if own := self._task.onnx_file:
            return set(own.values)
        if inner := self._task.program.inner_values:
            return set(inner.names)
        graph = self._task.program.graph
        graph = fold_calls(graph, graph.calls) if self.keeps_calls else graph
        return {y.name for node in graph.nodes for y in node.results}

    @cached_property
    def _ends(self) -> set[str]:
        """The outputs that layers can lead to. Autograd need not read the values at the cuts."""
        graph = self._task.program.graph
        calls = (each for each in graph.calls if self.keeps_calls and each.op == "grad")
        behind = {y.name for call in calls for y in call.results}
        for node in graph.nodes if behind else ():
            if any(isinstance(x, Ref) and x.name in behind for x in node.operands):
                behind.update(y.name for y in node.results)
        return {name for name, y in graph.outputs.items() if y.name not in behind}

    @cached_property
    def _compiled(self) -> Executable | Failure:
        report_step(f"compiling its layers for {self._task.target.name}")
        try:
            return self._compile_alone(self.get_layered_task())
        except Failure as failure:
            return failure
        except SpecError as error:
            return Unsupported(error.message)

    @cached_property
    def _layered_task(self) -> CompileTask:
        return replace(self._task, program=self._task.program.with_outputs(self._layering.graph))

    @cached_property
    def _assumptions(self) -> Collection[Assumption]:
        return find_emission(self._layered_task).assumptions

    def _judge_layers(
        self, program: Program, allow: Liberties
    ) -> tuple[LayeredCall, list[JudgedLayer]]:
        if self._last and self._last[0].program is program:
            return self._last
        self._last = None  # which frees its tensors
        if isinstance(executable := self._compiled, Failure):
            raise executable
        if program.data_set != GIVEN and find_broken(program, self._assumptions):
            raise Unsupported(f"its code is not for the data set '{program.data_set}'")
        layering = self._layering
        returned = executable.call(program.inputs)
        outputs = dict(zip(layering.graph.outputs, returned.outputs, strict=True))
        call = LayeredCall(program, layering, outputs, executable.prefills)
        try:
            self._last = call, call.judge_layers(allow)
        except SpecError as error:  # a user's op may refuse what the device has computed
            raise Unsupported(error.message) from None
        return self._last
