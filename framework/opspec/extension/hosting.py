"""A user's function as an executable: in a worker, or in the process of the script that has it."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from opspec.backends.failure import Failure
from opspec.backends.protocol import CallResult, Executable
from opspec.backends.remote import Answer, Packed, RemoteSession, pack_arrays, read_answer
from opspec.backends.serving import time_calls
from opspec.backends.workers import Worker
from opspec.base.cache import digest_bytes
from opspec.harness.calls import LEAST_CALLS, KernelFault
from opspec.result.status import Stage
from opspec.run.user_code.definitions import Definition
from opspec.run.user_code.startup import current_supervision
from opspec.run.user_code.workers import SNAPSHOTS, acquire_worker, get_kept_pool, make_worker_kind
from opspec_lowering.graph import Array, Ref

Bind = Callable[[Any, Any, list[Packed]], Callable[[], Any]]


class Steps(NamedTuple):
    """Each gets the user's function and what is held for the case. It may raise KernelFault."""

    call: Callable[[Any, Any, list[Packed]], Answer]
    bind: Bind  # gives one call, to be timed
    compile: Callable[[Any, Any], None] | None = None  # comes before either, each time


class HostedExecutable(Executable):
    """`held` is all that the calls of one case have in common. A worker is sent it once."""

    least_calls = LEAST_CALLS

    def __init__(
        self,
        session: RemoteSession,
        definition: Definition,
        steps: Steps,
        held: object,
        outputs: Mapping[str, Ref],
        on_gpu: bool,
    ) -> None:
        self._function, self._steps, self._held = definition.code, steps, held
        self.outputs = outputs
        self._has_answered = False
        self._acquire = None
        if not definition.runs_here:
            kind = make_worker_kind(definition, "the kernel", on_gpu)
            if current_supervision():
                workers = session.workers(kind)
            else:
                workers = get_kept_pool(kind, session.resources.timeout)
            snapshot, key = SNAPSHOTS.get(definition), digest_bytes(pickle.dumps(held))
            self._acquire = partial(acquire_worker, workers, definition, snapshot, key, held)

    def call(self, inputs: Mapping[str, Array], fresh: bool = False) -> CallResult:
        with self._host(fresh) as worker:
            answer = self._take_step(worker, "run", self._steps.call, pack_arrays(inputs.values()))
        self._has_answered = True
        return read_answer(answer, inputs, self.outputs, worker.pid if worker else 0)

    def time(self, inputs: Mapping[str, Array], samples: int, seconds: float) -> list[float]:
        bind, packed = self._steps.bind, pack_arrays(inputs.values())
        with self._host() as worker:
            if not worker:
                return time_calls(bind(self._function, self._held, packed), samples, seconds)
            times: list[float] = worker.ask("time", (bind, packed), samples, seconds)
        return times

    @contextlib.contextmanager
    def _host(self, fresh: bool = False) -> Iterator[Worker | None]:
        """A failure within the block ends the worker, whose device is not to be trusted."""
        with self._acquire(fresh) if self._acquire else contextlib.nullcontext() as worker:
            if self._steps.compile:
                self._take_step(worker, "compile", self._steps.compile)
            yield worker

    def _take_step(
        self, worker: Worker | None, stage: Stage, step: Callable[..., Any], *arguments: object
    ) -> Any:
        try:
            if not worker:
                return step(self._function, self._held, *arguments)
            answer, fault = worker.ask("call", step, *arguments, stage=stage)
            if fault:
                raise fault
        except KernelFault as fault:
            if fault.status != "unsupported":
                raise Failure(fault.status, stage, *fault.findings) from None
            if self._has_answered:  # or a refusal could hide the data that it gets wrong
                why = "it refused a model that it had run before"
                raise Failure("crash", stage, why, *fault.findings) from None
            raise Failure("unsupported", "spec", *fault.findings) from None
        return answer
