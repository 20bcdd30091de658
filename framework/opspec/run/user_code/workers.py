"""Hands a user's function to a worker that has this process's state, or refuses to run it."""

import atexit
import contextlib
import os
import pickle
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from opspec.backends.failure import Failure
from opspec.backends.processes import Processes
from opspec.backends.protocol import Resources
from opspec.backends.workers import Worker, WorkerKind, WorkerPool
from opspec.base.cache import Cache
from opspec.errors import OpspecError
from opspec.run.user_code.definitions import DEFINITIONS, Definition
from opspec.run.user_code.startup import PYTEST_STARTS, current_supervision
from opspec.run.user_code.states import PackedValue, Snapshot

_SCRIPT = Path(__file__).parents[2] / "extension" / "worker.py"
# Beyond --timeout, for a worker's imports and for pytest's collection.
_START_SECONDS = 120.0


class Snapshots:
    """The state of each user's function in a supervised run.

    Lanes work ahead of pytest, and must not see a test's patches.
    """

    def __init__(self) -> None:
        self.changes = 0  # a result from before the last change may be out of date
        self._held: dict[Definition, Snapshot] = {}

    def get(self, definition: Definition) -> Snapshot:
        if not current_supervision():
            return Snapshot(definition)
        if definition not in self._held:
            self.refresh([definition])
        return self._held[definition]

    def refresh(self, definitions: Iterable[Definition]) -> None:
        for each in definitions:
            snapshot = Snapshot(each)
            if each not in self._held or self._held[each].digest != snapshot.digest:
                self._held[each] = snapshot
                self.changes += 1

    @property
    def allow_forks(self) -> bool:
        """A fork cannot read a GPU's memory, should a worker ask for it."""
        return not any(each.holds_gpu_memory for each in self._held.values())


SNAPSHOTS = Snapshots()


def prepare_run(seconds: float) -> None:
    """Takes the snapshots before lanes start, since those may not look at users' objects."""
    if supervision := current_supervision():
        supervision.seconds = seconds
        SNAPSHOTS.refresh(list(DEFINITIONS.values()))


def make_worker_kind(definition: Definition, who: str, on_gpu: bool = False) -> WorkerKind:
    """The kind of worker for a user's function. `who` is what a report calls the function."""
    needs_pytest = PYTEST_STARTS and (current_supervision() or definition.author == "pytest")
    targets = {each.target for each in list(DEFINITIONS.values()) if each.author != "test"}
    start = pickle.dumps((PYTEST_STARTS[-1], sorted(targets - {""}))).hex() if needs_pytest else ""
    return WorkerKind(_SCRIPT, [start], who, on_gpu=on_gpu, who=who, start_seconds=_START_SECONDS)


class _KeptPools:
    """The workers that outlast a runner: those of users' ops, and those of `case.run`."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._close)

    def _forget(self) -> None:
        self._processes, self._lock = Processes(), threading.Lock()
        self._workers: dict[str, WorkerPool] = {}

    def get(self, kind: WorkerKind, seconds: float) -> WorkerPool:
        resources = Resources(Cache(Path(os.devnull)), self._processes, seconds)
        with self._lock:
            return self._workers.setdefault(repr((kind, seconds)), WorkerPool(kind, resources))

    def _close(self) -> None:
        self._processes.stop()
        for workers in list(self._workers.values()):
            workers.close()


get_kept_pool = _KeptPools().get


@contextlib.contextmanager
def acquire_worker(
    workers: WorkerPool,
    definition: Definition,
    snapshot: Snapshot,
    key: str = "",
    held: object = None,
    fresh: bool = False,
) -> Iterator[Worker]:
    """A worker in the snapshot's state, which has loaded `held` under `key`.

    Raises OpspecError if there can be none, and Failure.
    """
    # A used worker may be unable to return to this state, as after a test's patch. A new one can.
    for is_last, is_fresh in ((False, fresh), (True, True)):
        if snapshot.refusal:
            break
        holding = workers.acquire(snapshot.digest + key, lambda: (snapshot.state, held), is_fresh)
        with contextlib.suppress(_Refused), contextlib.ExitStack() as stack:
            try:
                worker = stack.enter_context(holding)
                refusal = _send_state(worker, snapshot)
            except Failure as failure:
                if failure.status != "timeout":
                    raise
                refusal = "it does not get through the start-up that this process had"
                is_last = True
            if refusal:
                snapshot.refusal = refusal if is_last else ""
                raise _Refused
            yield worker
            return
    raise OpspecError(f"refusing to run {definition.title} in a worker: {snapshot.refusal}")


class _Refused(Exception):
    """Ends the worker that cannot have a state."""


def _send_state(worker: Worker, snapshot: Snapshot) -> str:
    """Gives the reason if the worker cannot have it."""
    sent: dict[int, PackedValue] = {}
    while isinstance(wanted := worker.ask("adopt", sent), list) and wanted:
        sent = {fact: snapshot.pack_value(fact) for fact in wanted}
    return wanted or ""
