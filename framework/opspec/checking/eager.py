"""What the reference itself does when it is called. Most passes never need it."""

from collections.abc import Mapping

from opspec.backends.failure import Failure
from opspec.backends.protocol import CallResult
from opspec.checking.inheriting import find_needed_liberties
from opspec.checking.pair import Caller
from opspec.program.liberties import STRICT, Liberties, limit_to_op
from opspec.result.findings import WrongValues
from opspec.result.outcome import GIVEN
from opspec.run.buffers import find_changed_inputs
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array


class EagerReference:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.liberties = STRICT  # that it has been seen to need
        # For each data set that it has been judged on: the outputs that no liberty excuses.
        self.wrong_outputs: dict[str, frozenset[str]] = {}

    def call(self, inputs: Mapping[str, Array], data_set: str = GIVEN) -> CallResult | Failure:
        try:
            return self.caller.call(inputs, data_set)
        except Failure as failure:
            return failure

    def is_right(self, oracle: Oracle) -> bool:
        """Calls it once more, and grants it every liberty."""
        if isinstance(result := self.call(oracle.program.inputs), Failure):
            return False
        outputs = dict(zip(oracle.program.graph.outputs, result.outputs, strict=True))
        return any(
            oracle.judge_values(outputs, allow).status != "wrong_result"
            for allow in (STRICT, oracle.bearing)
        )

    def find_overwritten(self, inputs: Mapping[str, Array]) -> list[str]:
        """The inputs that it changes though its graph does not, as a custom op may."""
        if isinstance(result := self.call(inputs), Failure):
            return []
        names = [each.input for each in find_changed_inputs(inputs, result.inputs, {})]
        self.liberties |= {limit_to_op("overwrite", name) for name in names}
        return names

    def learn_liberties(self, oracle: Oracle, allow: Liberties) -> bool:
        """Judges it on one data set, once. Gives whether it needs more than `allow` there."""
        program = oracle.program
        if program.data_set in self.wrong_outputs:
            return False
        self.wrong_outputs[program.data_set] = frozenset()
        if isinstance(result := self.call(program.inputs, program.data_set), Failure):
            return False
        outputs = dict(zip(program.graph.outputs, result.outputs, strict=True))
        verdict = oracle.judge_values(outputs, allow)
        if verdict.status != "wrong_result":
            return False
        is_gpu = self.caller.arguments.device != "cpu"
        if (needed := find_needed_liberties(oracle, outputs, allow, is_gpu)) is None:
            wrong = (each for each in verdict.findings if isinstance(each, WrongValues))
            self.wrong_outputs[program.data_set] = frozenset(each.output for each in wrong)
            return False
        self.liberties |= needed
        return True
