"""Long-lived child processes that kernels run in, since a bad kernel takes its process with it."""

import contextlib
import io
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from opspec.backends.failure import Failure, FailureStatus
from opspec.backends.poison import tune_malloc
from opspec.backends.protocol import Resources
from opspec.base.guards import copy_environment
from opspec.base.pipes import Log, Pipes
from opspec.result.findings import Died
from opspec.result.status import Stage

_LOADS_KEPT = 4
_LOG_BYTES = 1 << 14
_GRACE_SECONDS = 0.1
# Each holds a context on the GPU, and more of them would only wait for it.
_WORKERS_PER_GPU = 8


@dataclass(frozen=True)
class WorkerKind:
    """What a worker runs: a script with a class `Handler`, as `serving.py` describes.

    `Handler.load(payload)` gives an object, which each other method gets as its first argument.
    """

    script: Path
    arguments: Sequence[str] = ()  # the handler gets these, and then the number of threads
    title: str = "the runtime"  # as in "the runtime failed"
    environment: Mapping[str, str] = field(default_factory=dict)
    on_gpu: bool = False
    spins: bool = False  # whether an idle worker would burn a core, and so must be stopped
    load_stage: Stage = "run"  # `compile` where loading is compiling
    who: str = "the kernel"  # as in "the kernel did not finish"
    start_seconds: float = 0.0  # that a new worker may take, beyond the timeout


class WorkerPool:
    """The workers of one kind, started when first needed and again after one fails."""

    def __init__(self, kind: WorkerKind, resources: Resources) -> None:
        self._kind = kind
        self._resources = resources
        self._workers: list[Worker] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def acquire(
        self, key: str, payload: Callable[[], object], fresh: bool = False, weights: str = ""
    ) -> Iterator["Worker"]:
        """A worker for this thread alone, which has loaded the payload. Raises Failure.

        `weights` is a digest of those that loading copies. They are not to be held twice.
        """
        with self._changed:
            while (worker := self._find_free_worker(key, fresh, weights)) is None:
                self._changed.wait()
            worker.busy = True
            must_load = worker.reserve(key, weights)
        is_spent = True  # after any error the device's state is not to be trusted
        try:
            worker.pause(False)
            if must_load:
                worker.load(payload())
            yield worker
            worker.pause(self._kind.spins)
            is_spent = fresh
        except Failure as failure:
            if failure.status in ("unsupported", "compile_error"):  # it answered, and ran nothing
                is_spent = fresh
                worker.loaded.remove(key)
            raise
        finally:
            if is_spent:
                worker.end()
            with self._changed:
                worker.busy = False
                if is_spent:
                    self._workers.remove(worker)
                self._changed.notify_all()

    def start_one(self) -> None:
        """Ahead of the first call, so that it loads while a case is traced and compiled."""
        with self._changed:
            if not self._workers and not self._kind.spins:
                self._workers.append(Worker(self._kind, self._resources))

    def close(self) -> None:
        for worker in list(self._workers):
            if not worker.busy:
                worker.end()

    def _find_free_worker(self, key: str, fresh: bool, weights: str) -> "Worker | None":
        self._resources.processes.check()
        workers, on_gpu = self._workers, self._kind.on_gpu
        holders = [worker for worker in workers if key in worker.loaded and not fresh]
        idle = [worker for worker in workers if not worker.busy]
        # A GPU's driver compiles a module again as it loads, which takes longer than to wait.
        if holders and (on_gpu or any(worker in idle for worker in holders)):
            return next((worker for worker in holders if worker in idle), None)
        if weights and not fresh and (alike := [each for each in idle if each.weights == weights]):
            return alike[0]
        if fresh or not (idle or (on_gpu and len(workers) >= _WORKERS_PER_GPU)):
            workers.append(Worker(self._kind, self._resources))
            return workers[-1]
        return min(idle, key=lambda worker: worker.last_used, default=None)


class Worker:
    """One process of `serving.py`, and the payloads that it has loaded."""

    def __init__(self, kind: WorkerKind, resources: Resources) -> None:
        self._kind = kind
        self._resources = resources
        self._paused = False
        self._start_seconds = kind.start_seconds
        self.busy = False
        self.last_used = 0.0
        self.loaded: list[str] = []  # keys, the most recently used last
        self.weights = ""  # those of the one load that may have any
        self._weighty = ""  # that load's key
        self._displaced: set[str] = set()  # the keys that had to make way for other weights
        # By path and with -P: it needs nothing from the working folder.
        self._child = resources.processes.start(
            [sys.executable, "-P", Path(__file__).with_name("serving.py")],
            {
                "OPENBLAS_NUM_THREADS": "1",
                **copy_environment(),
                **kind.environment,
                **tune_malloc(),
            },
        )
        self._log = Log(_LOG_BYTES)
        self._pipes = Pipes(self._child, self._log.add, _GRACE_SECONDS)
        self._answers = io.BufferedReader(self._pipes)
        order = [str(kind.script), *kind.arguments, str(resources.threads)]
        with contextlib.suppress(OSError):  # it has died, as the first request will show
            pickle.dump(order, self._pipes)

    @property
    def pid(self) -> int:
        return self._child.pid

    def ask(self, method: str, *arguments: object, stage: Stage = "run") -> Any:
        """Calls the handler's method on what was loaded. Raises Failure."""
        if method == "call" and self.loaded[-1] in self._displaced:
            # It has been called before, so this call is to show what a call leaves behind.
            self._displaced.remove(self.loaded[-1])
            self._exchange(method, list(arguments), stage)
        return self._exchange(method, list(arguments), stage)

    def load(self, payload: object) -> None:
        self._exchange("load", [payload, self.loaded[:-1]], self._kind.load_stage)

    def reserve(self, key: str, weights: str) -> bool:
        """Counts the key as loaded, and says whether it has yet to be."""
        if weights:
            if self._weighty != key and self._weighty in self.loaded:
                self.loaded.remove(self._weighty)
                self._displaced.add(self._weighty)
            self._weighty, self.weights = key, weights
        others = [each for each in self.loaded if each != key]
        is_new = len(others) == len(self.loaded)
        self.loaded = [*others[1 - _LOADS_KEPT :], key]
        self.last_used = time.monotonic()
        return is_new

    def pause(self, paused: bool) -> None:
        if paused != self._paused:
            self._child.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
            self._paused = paused

    def end(self) -> None:
        self._resources.processes.end(self._child)

    def _exchange(self, method: str, values: list[object], stage: Stage) -> Any:
        child, resources = self._child, self._resources
        who = "the compiler" if stage == "compile" else self._kind.who
        seconds = resources.timeout + self._start_seconds
        with resources.processes.deadline(child, seconds, stage, who):
            try:
                pickle.dump((method, self.loaded[-1], values), self._pipes, protocol=5)
                succeeded, answer = pickle.load(self._answers)
            except (OSError, EOFError, pickle.UnpicklingError):
                code = self._pipes.wait_for_exit()
                log = bytes(self._log).decode(errors="replace").strip()[-1000:]
                raise Failure("crash", stage, Died(f"{who}'s process", code, log)) from None
        if self._start_seconds:
            self._start_seconds = 0.0
            self._log.clear()  # what its start printed explains no later crash
        if succeeded:
            return answer
        status: Any
        status, text = answer
        if status in get_args(FailureStatus):
            raise Failure(status, "spec" if status == "unsupported" else stage, text[:1000])
        status = "compile_error" if stage == "compile" else "crash"
        raise Failure(status, stage, f"{self._kind.title} failed: {text[:1000]}")
