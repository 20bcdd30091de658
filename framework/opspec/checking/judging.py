"""Takes a kernel through the data sets of its traced reference, to one verdict."""

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import torch
from torch.utils import _pytree as pytree

from opspec.backends.failure import Failure
from opspec.backends.protocol import CallResult, Device, Executable, Target
from opspec.base.sizes import format_size
from opspec.checking.calling import Caller, preserving_random_state
from opspec.checking.datasets import choose_further_data
from opspec.checking.inheriting import find_needed_liberties
from opspec.checking.reporting import Circumstances, make_verdict
from opspec.checking.state import find_slots, is_training, pair_state, wrap_with_modules
from opspec.errors import OpspecError
from opspec.extension.kernels.backend import OwnKernels
from opspec.frontends.torch.exporting import find_module
from opspec.frontends.torch.traced import Traced
from opspec.frontends.torch.tracing import trace_program
from opspec.harness.calls import LEAST_CALLS
from opspec.harness.modules import restoring_modules
from opspec.program.liberties import STRICT, Liberties
from opspec.result.findings import WrongValues
from opspec.result.outcome import Outcome, Verdict
from opspec.run.options import Options
from opspec.run.prepared import estimate_memory, make_check
from opspec.run.target_run import DataSetCheck, TargetRun
from opspec.verdict.datasets.further import Choice
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array

# A fused kernel keeps in f32 what eager code must store in 16 bits.
_ALWAYS = frozenset({"excess_precision"})


def judge_kernel(
    kernel: Any,
    reference: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    grad: bool,
    data: Literal["all", "given"],
    allow: Liberties,
) -> Verdict:
    """As `opspec.check`, whose arguments have been checked."""
    leaves, options = pytree.tree_leaves((args, kwargs or {})), Options(data=data)
    kernel, reference = (wrap_with_modules(each, leaves) for each in (kernel, reference))
    modules = [each for each in map(find_module, (kernel, reference)) if each is not None]
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    tensors += [x for module in modules for x in module.parameters()]
    with preserving_random_state(tensors), torch.inference_mode(False):
        traced = trace_program(reference, args, kwargs, grad)
        if (needed := estimate_memory(traced.program)) > options.max_memory:
            raise OpspecError(
                f"this check needs about {format_size(needed)} of the host's memory, over half of "
                "what there is; use smaller tensors"
            )
        theirs = find_slots(reference, traced.state)
        own = pair_state(kernel, reference, theirs)
        given = tuple(args), dict(kwargs or {})
        flat = pytree.tree_leaves(given)
        originals = {slot.name: flat[place] for place, slot in traced.arguments.items()}
        originals |= {slot.name: x for x, slot in theirs}
        caller = Caller(kernel, traced, given, own, originals)
        eager = Caller(reference, traced, given, theirs, originals)
        with restoring_modules(modules, {id(x) for x, _ in (*own, *theirs)}):
            check = _Check(traced, caller, eager, options, allow | _ALWAYS)
            outcome = check.run()
    circumstances = Circumstances(
        check.inherited,
        check.eager_faults,
        check.has_dropped_data,
        caller.without_gradient,
        list(map(is_training, modules)),
        check.unreached,
    )
    return make_verdict(outcome, traced, circumstances)


class _OutOfDomain(Exception):
    """The reference itself refuses a data set of ours."""


class _Check(Executable):
    """It is the executable of its own run, so that it sees each call before that is judged."""

    least_calls, prefills = LEAST_CALLS, True

    def __init__(
        self, traced: Traced, kernel: Caller, eager: Caller, options: Options, allow: Liberties
    ) -> None:
        self._traced, self._kernel, self._eager = traced, kernel, eager
        self._options, self._allow = options, allow
        self._given = Oracle(traced.program)
        self.inherited = STRICT
        # For each data set that the reference has run on: its outputs that no liberty excuses.
        self.eager_faults: dict[str, frozenset[str]] = {}
        self.unreached: tuple[str, ...] = ()
        self.has_dropped_data = False  # whether there was further data, and none could be used

    def run(self) -> Outcome:
        device = self._kernel.arguments.device
        target = Target("kernel", "kernel", "", (), Device(device, device), OwnKernels())
        run = TargetRun(target, self._options, lambda: self)
        run.take(self._make_check(self._given))
        self._given.drop_criteria()
        taken: set[str] = set()
        allowed = None
        # A liberty that it inherits on the way may make data sets usable that were not.
        while run.wants_more_data and allowed != self._allowed:
            allowed = self._allowed
            for oracle in self._list_oracles(skipping=taken):
                with contextlib.suppress(_OutOfDomain):
                    run.take(self._make_check(oracle))
                    taken.add(oracle.program.data_set)
                if not run.wants_more_data:
                    break
        self.has_dropped_data = run.wants_more_data and bool(self._choice.data_sets) and not taken
        self.unreached = self._choice.warn_of_unreached(taken) if run.wants_more_data else ()
        return run.finish(self._make_check(self._given), lambda: 0)

    def call(self, inputs: Mapping[str, Array], fresh: bool = False) -> CallResult:
        try:
            return self._kernel.call(inputs)
        except Failure as failure:
            is_ours = inputs is not self._traced.program.inputs
            if is_ours and failure.status == "crash" and self._is_refused(inputs):
                raise _OutOfDomain from None
            raise

    def _is_refused(self, inputs: Mapping[str, Array]) -> bool:
        """If the given data fails too, the kernel has wrecked the device."""
        return self._run_eager(inputs) is None and bool(self._run_eager(self._given.program.inputs))

    def _run_eager(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        try:
            outputs = self._eager.call(inputs).outputs
        except Failure:
            return None
        return dict(zip(self._traced.program.graph.outputs, outputs, strict=True))

    @property
    def _allowed(self) -> Liberties:
        return self._allow | self.inherited

    @cached_property
    def _choice(self) -> Choice:
        if self._options.data != "all":
            return Choice()
        matched = self._kernel.arguments.layouts.keys()
        return choose_further_data(self._traced, matched, self._eager.arguments)

    def _list_oracles(self, skipping: Collection[str]) -> Iterator[Oracle]:
        for data_set in (each for each in self._choice.data_sets if each.name not in skipping):
            oracle = Oracle(data_set.put_into(self._traced.program))
            # A mask of the lowest float overflows with any data, and harmlessly.
            if oracle.is_usable(self._allowed, self._given.may_overflow):
                yield oracle

    def _make_check(self, oracle: Oracle) -> DataSetCheck:
        return dataclasses.replace(
            make_check(oracle, self._allowed),
            verdict=partial(self._judge_outputs, oracle),
            add_to_hint=lambda hint, outputs: hint.add(oracle, outputs, self._allowed),
        )

    def _judge_outputs(self, oracle: Oracle, outputs: Mapping[str, Array], marked: bool) -> Verdict:
        """The reference runs only if the kernel fails: on this data first, and then on the rest."""
        verdict = oracle.judge(outputs, self._allowed, marked, diagnose=False)
        others = itertools.chain([oracle, self._given], self._list_oracles(self.eager_faults))
        while verdict.status == "wrong_result" and (other := next(others, None)):
            if self._inherit(other):
                verdict = oracle.judge(outputs, self._allowed, marked, diagnose=False)
            if not self._may_be_excused(oracle, outputs):
                break
        return verdict

    def _may_be_excused(self, oracle: Oracle, outputs: Mapping[str, Array]) -> bool:
        """Whether any liberty could help. If not, the reference need not run on more data."""
        bearing = oracle.bearing | self._allowed
        return oracle.judge_values(outputs, bearing).status != "wrong_result"

    def _inherit(self, oracle: Oracle) -> bool:
        """Gives whether the reference's eager result needs a new liberty with this data."""
        if (name := oracle.program.data_set) in self.eager_faults:
            return False
        self.eager_faults[name] = frozenset()
        if (outputs := self._run_eager(oracle.program.inputs)) is None:
            return False
        verdict = oracle.judge_values(outputs, self._allowed)
        if verdict.status != "wrong_result":
            return False
        is_gpu = self._eager.arguments.device != "cpu"
        if (needed := find_needed_liberties(oracle, outputs, self._allowed, is_gpu)) is None:
            wrong = (each for each in verdict.findings if isinstance(each, WrongValues))
            self.eager_faults[name] = frozenset(each.output for each in wrong)
            return False
        self.inherited |= needed
        return True
