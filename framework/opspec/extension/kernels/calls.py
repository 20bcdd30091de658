"""One call of a user's kernel, in a worker or in the caller's own process."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opspec.backends.failure import FailureStatus
from opspec.backends.poison import POISON_BYTE, poisoned_memory
from opspec.backends.remote import Answer, Packed
from opspec.base.escapes import is_ctrl_c
from opspec.extension.allocators import FILL_BYTES, filling_allocators
from opspec.extension.kernels.registry import Arrays, select_parameters
from opspec.extension.user_code import locate_function
from opspec.result.findings import Diagnostic
from opspec.run.hosting.marks import is_tensor
from opspec_lowering.graph import Location, TensorType
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME

Function = Callable[..., Any]
_ONE_BYTE = ("bool", "int8", "uint8", "int4", "uint4", "float4_e2m1fn")


class Call(NamedTuple):
    arrays: Arrays
    device: str
    inputs: list[str]
    constants: Mapping[str, Packed]
    variables: Mapping[str, Any]
    outputs: Mapping[str, TensorType]


class Mistake(Exception):
    """A failure that can be pickled."""

    def __init__(self, status: FailureStatus, place: Location, what: str) -> None:
        super().__init__(status, place, what)
        self.status = status
        self.finding = Diagnostic(f"the kernel {what}", location=str(place))


def call_kernel(function: Function, call: Call, inputs: list[Packed]) -> Answer:
    """With fresh memory poisoned. Raises Mistake."""
    answer = _call_once(function, call, inputs, POISON_BYTE)
    # A bool or an 8-bit integer may rightly hold a byte of poison, whatever it is. If the kernel
    # never wrote it, it becomes zero when fresh memory does.
    suspects = {
        place: found
        for place, (data, name, _) in enumerate(answer[0])
        if name in _ONE_BYTE and (found := np.isin(np.frombuffer(data, "u1"), FILL_BYTES)).any()
    }
    again = _call_once(function, call, inputs, 0)[0] if suspects else []
    for place, (output, (data, _, _)) in enumerate(zip(call.outputs, again, strict=False)):
        if len(data) != len(suspects.get(place, ())):
            continue
        if count := np.count_nonzero(suspects.get(place, True) & (np.frombuffer(data, "u1") == 0)):
            what = f"never wrote {count:,} of the {len(data):,} elements of {output}"
            raise Mistake("wrong_result", locate_function(function), what)
    return answer


def _call_once(function: Function, call: Call, inputs: list[Packed], poison: int) -> Answer:
    given = _select_tensors(function, call, inputs)
    buffers = {name: _unpack(call, each) for name, each in given.items()}
    run = _bind(function, call, buffers)
    sizes = [math.prod(y.shape) * y.dtype.numpy.itemsize for y in call.outputs.values()]
    try:
        with poisoned_memory(call.device, sizes, poison), filling_allocators(poison):
            made = run()
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        what = f"raised {type(error).__name__}: {error}"[:1000]
        raise Mistake("crash", locate_function(function, error), what) from None
    outputs = [_pack(y) for y in _list_outputs(function, call, made)]
    changed = {name: now for name, x in buffers.items() if (now := _pack(x)) != given[name]}
    constants = {name: changed[name] for name in call.constants if name in changed}
    return outputs, [changed.get(name) for name in call.inputs], constants


def bind_kernel(function: Function, call: Call, inputs: list[Packed]) -> Callable[[], Any]:
    """A function that makes one call, to be timed."""
    given = _select_tensors(function, call, inputs)
    return _bind(function, call, {name: _unpack(call, each) for name, each in given.items()})


def _select_tensors(function: Function, call: Call, inputs: list[Packed]) -> dict[str, Packed]:
    tensors = {**dict(zip(call.inputs, inputs, strict=True)), **call.constants}
    taken = select_parameters(function, [*tensors, *call.variables])
    return {name: tensors[name] for name in taken if name in tensors}


def _bind(function: Function, call: Call, buffers: Mapping[str, Any]) -> Callable[[], Any]:
    # It gets views, so that the buffers keep their shapes whatever it does to its arguments.
    views = {
        name: x.detach() if call.arrays == "torch" else x.view() for name, x in buffers.items()
    }
    arguments = views | dict(call.variables)
    if call.device == "cpu":
        return lambda: function(**arguments)
    from opspec.backends.torch.worker import wait_for

    def call_and_wait() -> Any:
        made = function(**arguments)
        wait_for(call.device)
        return made

    return call_and_wait


def _list_outputs(function: Function, call: Call, made: Any) -> list[Any]:
    def mistake(what: str) -> Mistake:
        return Mistake("wrong_result", locate_function(function), f"returned {what}")

    if isinstance(made, Mapping):
        if set(made) != set(call.outputs):
            raise mistake(f"{list(made)}, and the outputs are {list(call.outputs)}")
        made = [made[name] for name in call.outputs]
    outputs = list(made) if isinstance(made, tuple | list) else [made]
    for y in outputs:
        if not (is_tensor(y) or isinstance(y, np.ndarray | np.generic)):
            raise mistake(f"{y!r:.60} in place of an array")
    return outputs


def _unpack(call: Call, tensor: Packed) -> Any:
    if call.arrays == "torch":
        from opspec.backends.torch.worker import tensor_of

        return tensor_of(tensor, call.device)
    data, name, shape = tensor
    dtype = BY_NUMPY_NAME.get(name)
    assert dtype
    return np.frombuffer(data, dtype.numpy).reshape(shape).copy()


def _pack(array: Any) -> Packed:
    if is_tensor(array):
        from opspec.backends.torch.worker import packed_of

        return packed_of(array)
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return native.tobytes(), array.dtype.name, array.shape
