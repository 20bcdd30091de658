"""What a worker runs for a user's kernel: see `serving.py`."""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opspec.backends.failure import FailureStatus
from opspec.backends.remote import Answer, Packed
from opspec.base.escapes import is_ctrl_c
from opspec.extension.calling import place_of
from opspec.extension.kernels import KERNELS, Kernel, Origin, parameters_of
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME


class Call(NamedTuple):
    place: tuple[str, str, Origin | None]
    inputs: list[str]
    constants: Mapping[str, Packed]
    variables: Mapping[str, Any]
    outputs: list[str]
    in_place: Mapping[str, str]


class Mistake(Exception):
    def __init__(self, status: FailureStatus, kernel: Kernel, what: str, error: Any = None) -> None:
        super().__init__(f"{place_of(kernel.function, error)}: the kernel {what}")
        self.status = status


class Handler:
    def __init__(self, path: str, threads: str) -> None:
        sys.path[:] = json.loads(path)

    def load(self, payload: tuple[Any, ...]) -> tuple[Kernel, Call]:
        call = Call(*payload)
        if call.place not in (each.place for each in KERNELS) and (origin := call.place[2]):
            _import(origin)
        for kernel in reversed(KERNELS):
            if kernel.place == call.place:
                return kernel, call
        raise RuntimeError("its file did not define it when a worker imported that again")

    @staticmethod
    def call(loaded: tuple[Kernel, Call], inputs: list[Packed]) -> Answer:
        kernel, call = loaded
        given = _given(kernel, call, inputs)
        arrays = {name: _array(kernel, each) for name, each in given.items()}
        try:
            made = _bound(kernel, arrays | dict(call.variables))()
        except BaseException as error:
            if is_ctrl_c(error):
                raise
            raise Mistake(
                "crash", kernel, f"raised {type(error).__name__}: {error}", error
            ) from None
        for name, array in arrays.items():
            if name not in call.in_place.values() and _packed(kernel, array) != given[name]:
                raise Mistake("wrong_result", kernel, f"wrote to its input {name}")
        if isinstance(made, Mapping):
            if set(made) != set(call.outputs):
                what = f"returned {list(made)}, and the outputs are {call.outputs}"
                raise Mistake("wrong_result", kernel, what)
            made = [made[name] for name in call.outputs]
        outputs = [_packed(kernel, y) for y in (made if isinstance(made, tuple | list) else [made])]
        tied = {x: _packed(kernel, arrays[x]) for x in call.in_place.values() if x in arrays}
        return outputs, list(map(tied.get, call.inputs)), {}

    @staticmethod
    def timed(loaded: tuple[Kernel, Call], inputs: list[Packed]) -> Callable[[], Any]:
        kernel, call = loaded
        arrays = {name: _array(kernel, each) for name, each in _given(kernel, call, inputs).items()}
        return _bound(kernel, arrays | dict(call.variables))


def _import(origin: Origin) -> None:
    if origin.name:
        sys.path.append(str(origin.file.parents[origin.name.count(".")]))
        importlib.import_module(origin.name)
        return
    found = importlib.util.spec_from_file_location(origin.file.stem, origin.file)
    assert found and found.loader
    sys.modules[found.name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)


def _given(kernel: Kernel, call: Call, inputs: list[Packed]) -> dict[str, Packed]:
    tensors = {**dict(zip(call.inputs, inputs, strict=True)), **call.constants}
    taken = parameters_of(kernel.function, [*tensors, *call.variables])
    return {name: tensors[name] for name in taken if name in tensors}


def _bound(kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[[], Any]:
    if kernel.device == "cpu":
        return lambda: kernel.function(**arguments)
    from opspec.backends.torch.worker import wait_for

    def call() -> Any:
        made = kernel.function(**arguments)
        wait_for(kernel.device)
        return made

    return call


def _array(kernel: Kernel, tensor: Packed) -> Any:
    if kernel.arrays == "torch":
        from opspec.backends.torch.worker import tensor_of

        return tensor_of(tensor, kernel.device)
    data, name, shape = tensor
    dtype = BY_NUMPY_NAME.get(name)
    assert dtype
    return np.frombuffer(data, dtype.numpy).reshape(shape).copy()


def _packed(kernel: Kernel, array: Any) -> Packed:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        from opspec.backends.torch.worker import packed_of

        return packed_of(array)
    if not isinstance(array, np.ndarray | np.generic):
        raise Mistake("wrong_result", kernel, f"returned {array!r:.60} in place of an array")
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return native.tobytes(), array.dtype.name, array.shape
