"""Takes a kernel through the data sets of its traced reference, to one verdict."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import Literal

from opspec.backends.failure import Failure
from opspec.backends.protocol import CallResult, Device, Executable, Target
from opspec.base.sizes import format_size
from opspec.checking.datasets import choose_further_data
from opspec.checking.eager import EagerReference
from opspec.checking.pair import Caller, Pair
from opspec.checking.reporting import Circumstances, make_verdict
from opspec.errors import OpspecError, SpecError
from opspec.extension.kernels.backend import OwnKernels
from opspec.frontends.traced import Traced
from opspec.harness.calls import LEAST_CALLS
from opspec.program.liberties import Liberties
from opspec.result.findings import EagerIsWrong, Remark
from opspec.result.outcome import GIVEN, Outcome, Verdict
from opspec.run.buffers import find_changed_inputs
from opspec.run.memory import estimate_memory
from opspec.run.options import Options
from opspec.run.prepared import make_check
from opspec.run.target_run import DataSetCheck, TargetRun
from opspec.verdict.datasets.further import Choice
from opspec.verdict.datasets.naming import FOR_NARROW_SUMS, SIGNED
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array

# A fused kernel keeps in f32 what eager code must store in 16 bits.
_ALWAYS = frozenset({"excess_precision"})
_ONLY_GIVEN = "only the given data was judged, since integers and masks keep their values"


def judge_kernel(pair: Pair, data: Literal["all", "given"], allow: Liberties) -> Verdict:
    options, eager = Options(data=data), EagerReference(pair.reference)
    if (needed := estimate_memory(pair.traced.program)) > options.max_memory:
        raise OpspecError(
            f"this check needs about {format_size(needed)} of the host's memory, over half of "
            "what there is; use smaller tensors"
        )
    check = _Check(pair.traced, pair.kernel, eager, options, allow | _ALWAYS)
    outcome = check.run()
    circumstances = Circumstances(
        framework=pair.framework,
        inherited=eager.liberties,
        eager_faults=eager.wrong_outputs,
        has_dropped_data=check.has_dropped_data,
        without_gradient=pair.kernel.without_gradient,
        training_modes=pair.training_modes,
        of_pairing=pair.remarks,
        is_gpu=pair.kernel.arguments.device != "cpu",
        warnings=(*check.warnings, *pair.warnings),
    )
    return make_verdict(outcome, pair.traced, circumstances)


class _OutOfDomain(Exception):
    """The reference itself refuses a data set of ours."""


class _Check(Executable):
    """It is the executable of its own run, so that it sees each call before that is judged."""

    least_calls, prefills = LEAST_CALLS, True

    def __init__(
        self,
        traced: Traced,
        kernel: Caller,
        eager: EagerReference,
        options: Options,
        allow: Liberties,
    ) -> None:
        self._traced, self._kernel, self._eager = traced, kernel, eager
        self._options, self._allow = options, allow
        self._given = Oracle(traced.program)
        self._data_set = GIVEN  # of the call that is being made
        self._may_overflow = False
        self._is_settled = False  # by a failure that is the kernel's, and that nothing excuses
        self.has_dropped_data = False  # whether there was further data, and none could be used
        self.warnings: tuple[str, ...] = ()  # about all data sets together

    def run(self) -> Outcome:
        if self._traced.assigned:
            self._require_no_hidden_state()
        device = self._kernel.arguments.device
        target = Target("kernel", "kernel", "", (), Device(device, device), OwnKernels())
        run = TargetRun(target, self._options, lambda: self)
        run.take(self._make_check(self._given))
        self._given.drop_criteria()
        if self._options.data == "all" and run.wants_more_data and not self._is_settled:
            taken = self._take_further_data(run)
            self.has_dropped_data = bool(self._choice.data_sets) and not taken
            self.warnings = self._choice.warn_of_unreached(taken)
            self.warnings += () if self._choice.data_sets else (_ONLY_GIVEN,)
            with contextlib.suppress(_OutOfDomain):
                run.test_hint(self._list_hinted_checks)
        return run.finish(self._make_check(self._given), lambda: 0)

    def call(self, inputs: Mapping[str, Array], fresh: bool = False) -> CallResult:
        try:
            result = self._kernel.call(inputs, self._data_set)
        except Failure as failure:
            raise self._explain_failure(failure, inputs) from None
        if "overwrite" in self._allow or not find_changed_inputs(inputs, result.inputs, {}):
            return result
        excused = {name: inputs[name] for name in self._eager.find_overwritten(inputs)}
        return dataclasses.replace(result, inputs={**result.inputs, **excused})

    def _require_no_hidden_state(self) -> None:
        """The graph is of the first call. What the reference assigns may be a mere cache."""
        program = self._traced.program
        if not self._eager.is_right(self._given):
            return
        others = [each.put_into(program) for each in self._choice.data_sets[:1]]
        self._eager.call([program, *others][-1].inputs)
        if not self._eager.is_right(self._given):
            raise SpecError(
                program.graph.location,
                f"the reference keeps state from call to call in {', '.join(self._traced.assigned)}"
                ". Make that a tensor, and register it as a buffer or pass it as an argument",
            )

    def _explain_failure(self, failure: Failure, inputs: Mapping[str, Array]) -> Exception:
        """For a call that gave nothing to judge. The reference may fail in the same way."""
        own, given = self._eager.call(inputs, self._data_set), self._traced.program.inputs
        if not isinstance(own, Failure) or own.status != failure.status:
            return failure
        if own.status == "wrong_result":
            return Failure(failure.status, failure.stage, EagerIsWrong(), *failure.findings)
        if inputs is not given and not isinstance(self._eager.call(given), Failure):
            return _OutOfDomain()
        # Or else the kernel has wrecked the device.
        remark = Remark("after that, the reference raises too")
        return Failure(failure.status, failure.stage, *failure.findings, remark)

    def _take_further_data(self, run: TargetRun) -> set[str]:
        """Gives the names of the data sets that the kernel was judged on."""
        taken: set[str] = set()
        allowed = None
        # A liberty that it inherits on the way may make data sets usable that were not.
        while allowed != self._allowed:
            allowed = self._allowed
            for oracle in self._list_oracles(skipping=taken):
                with contextlib.suppress(_OutOfDomain):
                    run.take(self._make_check(oracle))
                    taken.add(oracle.program.data_set)
                if self._is_settled or not run.wants_more_data:
                    return taken
        return taken

    @property
    def _allowed(self) -> Liberties:
        return self._allow | self._eager.liberties

    @cached_property
    def _choice(self) -> Choice:
        if self._options.data != "all":
            return Choice()
        matched = self._kernel.arguments.layouts.keys()
        return choose_further_data(self._traced, matched, self._eager.caller)

    def _list_oracles(self, skipping: Collection[str]) -> Iterator[Oracle]:
        for data_set in (each for each in self._choice.data_sets if each.name not in skipping):
            oracle = Oracle(data_set.put_into(self._traced.program))
            # A mask of the lowest float may overflow with data of any size, and does no harm.
            if data_set.name == SIGNED:
                oracle.get_criteria(self._allowed)
                self._may_overflow = oracle.may_overflow
            if oracle.is_usable(self._allowed, self._may_overflow):
                yield oracle

    def _list_hinted_checks(self, hinted: Liberties) -> Iterator[DataSetCheck]:
        allow = self._allowed | hinted
        for data_set in (each for each in self._choice.data_sets if each.name in FOR_NARROW_SUMS):
            oracle = Oracle(data_set.put_into(self._traced.program))
            if oracle.is_usable(allow, self._may_overflow):
                inputs = partial(self._begin_call, oracle)
                yield dataclasses.replace(make_check(oracle, allow), inputs=inputs)

    def _begin_call(self, oracle: Oracle) -> Mapping[str, Array]:
        self._data_set = oracle.program.data_set
        return oracle.program.inputs

    def _make_check(self, oracle: Oracle) -> DataSetCheck:
        return dataclasses.replace(
            make_check(oracle, self._allowed),
            inputs=partial(self._begin_call, oracle),
            verdict=partial(self._judge_outputs, oracle),
            add_to_hint=lambda hint, outputs: hint.add(oracle, outputs, self._allowed),
        )

    def _judge_outputs(self, oracle: Oracle, outputs: Mapping[str, Array], marked: bool) -> Verdict:
        """If they are wrong, the reference runs on this data, and then on the rest."""
        verdict = oracle.judge(outputs, self._allowed, marked, diagnose=False)
        if verdict.status != "wrong_result":
            return verdict
        for other in self._list_eager_oracles(oracle, outputs):
            if self._eager.learn_liberties(other, self._allowed):
                verdict = oracle.judge(outputs, self._allowed, marked, diagnose=False)
            if verdict.status != "wrong_result":
                break
        return verdict

    def _list_eager_oracles(self, oracle: Oracle, outputs: Mapping[str, Array]) -> Iterator[Oracle]:
        """The data sets on which the reference might show a liberty that excuses these outputs."""
        yield oracle
        if oracle.judge_values(outputs, oracle.bearing | self._allowed).status == "wrong_result":
            self._is_settled |= not self._eager.wrong_outputs[oracle.program.data_set]
            return
        yield self._given
        yield from self._list_oracles(skipping=self._eager.wrong_outputs)
