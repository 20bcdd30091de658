"""A function that a worker calls, for systems whose workers may have another NumPy than ours.

A tensor travels as its bytes, the name of its dtype and its shape. The worker's handler has
`call(loaded, tensors)`, which gives an `Answer`, and `timed(loaded, tensors)`: see `serving.py`.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opspec.backends.failure import Failure
from opspec.backends.poison import POISON_BYTE
from opspec.backends.protocol import CallResult, Executable, Resources, Session
from opspec.backends.weights import Weights
from opspec.backends.workers import WorkerKind, WorkerPool
from opspec_lowering.graph import Array, Ref
from opspec_lowering.graph.dtypes import BOOL, BY_NUMPY_NAME

Packed = tuple[bytes, str, tuple[int, ...]]
# The outputs; each input as it is afterwards, or None if it is unchanged; and by name, the
# constants that changed.
Answer = tuple[list[Packed], list[Packed | None], Mapping[str, Packed]]


def pack_arrays(arrays: Iterable[Array]) -> list[Packed]:
    return [(array.tobytes(), array.dtype.name, array.shape) for array in arrays]


def pack_constants(arrays: Mapping[str, Array], places: Mapping[str, Any]) -> dict[str, Packed]:
    """One that has a place, as `Weights.refer` gives them, reaches the worker as mapped bytes."""
    return {
        name: (places[name] if name in places else x.tobytes(), x.dtype.name, x.shape)
        for name, x in arrays.items()
    }


def unpack_outputs(tensors: list[Packed], outputs: Mapping[str, Ref]) -> list[Array]:
    """Arrays from a worker's tensors. Raises Failure unless they have the outputs' types."""
    if len(tensors) != len(outputs):
        why = f"the outputs are {', '.join(outputs)}, and it gave {len(tensors)}"
        raise Failure("wrong_result", "run", why)
    arrays = []
    for (data, name, shape), (output, ref) in zip(tensors, outputs.items(), strict=True):
        dtype = BY_NUMPY_NAME.get(name)
        if dtype != ref.type.dtype or tuple(shape) != ref.type.shape:
            why = f"{output} should be {ref.type}, and is {dtype or name}{list(shape)}"
            raise Failure("wrong_result", "run", why)
        # A bool that was never written stays a byte, so that it equals neither value.
        stored = np.uint8 if dtype == BOOL and POISON_BYTE in data else ref.type.dtype.numpy
        arrays.append(np.frombuffer(data, stored).reshape(shape))
    return arrays


def read_answer(
    answer: Answer, inputs: Mapping[str, Array], outputs: Mapping[str, Ref], process: int
) -> CallResult:
    """Unpacks a worker's answer to a call. Raises Failure for outputs of the wrong types."""
    results, buffers, constants = answer
    held = dict(inputs)
    for name, tensor in (*zip(inputs, buffers, strict=True), *constants.items()):
        if tensor is not None:
            data, dtype, shape = tensor
            held[name] = np.frombuffer(data, dtype).reshape(shape)
    return CallResult(unpack_outputs(results, outputs), held, process)


@dataclass
class RemoteExecutable(Executable):
    """A payload that a worker loads when it is first called."""

    workers: WorkerPool
    key: str
    payload: Callable[[], object]
    outputs: Mapping[str, Ref]
    weights: Weights | None = field(default=None, kw_only=True)  # that the payload refers to

    def call(self, inputs: Mapping[str, Array], fresh: bool = False) -> CallResult:
        answer, process = self._ask("call", fresh, pack_arrays(inputs.values()))
        return read_answer(answer, inputs, self.outputs, process)

    def time(self, inputs: Mapping[str, Array], samples: int, seconds: float) -> list[float]:
        times: list[float] = self._ask(
            "time", False, pack_arrays(inputs.values()), samples, seconds
        )[0]
        return times

    def _ask(self, method: str, fresh: bool, *arguments: object) -> tuple[Any, int]:
        """The answer, and the id of the worker that gave it."""
        copied = self.weights.digest if self.weights else ""
        with self.workers.acquire(self.key, self.payload, fresh, copied) as worker:
            return worker.ask(method, *arguments), worker.pid


class RemoteSession(Session):
    """A session with a pool for each kind of worker."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._workers: dict[str, WorkerPool] = {}
        self._lock = threading.Lock()

    def workers(self, kind: WorkerKind) -> WorkerPool:
        with self._lock:
            return self._workers.setdefault(repr(kind), WorkerPool(kind, self.resources))

    def close(self) -> None:
        for workers in self._workers.values():
            workers.close()
