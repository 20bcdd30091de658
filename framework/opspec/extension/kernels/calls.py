"""Calls a kernel with a spec's tensors, in a worker or in the caller's own process."""

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opspec.backends.remote import Answer, Packed, pack_arrays
from opspec.extension.kernels.binding import Binding
from opspec.harness.arguments import GuardedArguments, Layout
from opspec.harness.calls import KernelFault, WrongReturn, call_guarded, wait_for_devices
from opspec.harness.modules import list_state, make_stand_in, substituting_state
from opspec.result.findings import Diagnostic
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.strides import view_array
from opspec_lowering.ops.views import View

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Call:
    """All that the calls of one case have in common. A worker is sent it once."""

    binding: Binding
    types: Mapping[str, TensorType]  # of the inputs and constants
    inputs: list[str]
    outputs: Mapping[str, TensorType]
    device: str | None = None  # None for NumPy's arrays
    constants: Mapping[str, Packed] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    in_place: Mapping[str, str] = field(default_factory=dict)
    # Of the strided inputs, whose types are those of their storage.
    views: Mapping[str, View] = field(default_factory=dict)


def call_kernel(function: Function, call: Call, inputs: list[Packed]) -> Answer:
    """Raises KernelFault."""

    def run(tensors: Mapping[str, Any]) -> dict[str, Any]:
        return _name_outputs(call, tensors, _run_bound(function, call, tensors))

    values = _unpack_values(call, inputs)
    arguments, viewed = _place_arguments(call), _make_views(call, values)
    outputs, held = call_guarded(function, run, arguments, viewed, call.outputs)
    for name in held.keys() & call.views.keys():
        storage, view = values[name].copy(), call.views[name]
        view_array(storage, view.shape, view.strides)[...] = held[name]
        held[name] = storage
    changed = dict(zip(held, pack_arrays(held.values()), strict=True))
    return (
        [
            (y.tobytes(), call.outputs[name].dtype.numpy.name, y.shape)
            for name, y in outputs.items()
        ],
        [changed.get(name) for name in call.inputs],
        {name: changed[name] for name in call.constants if name in changed},
    )


def bind_kernel(function: Function, call: Call, inputs: list[Packed]) -> Callable[[], Any]:
    """A function that makes one unguarded call, to be timed."""
    arguments = _place_arguments(call)
    tensors = arguments.load(_make_views(call, _unpack_values(call, inputs)))

    def call_and_wait() -> Any:
        made = _run_bound(function, call, tensors)
        wait_for_devices(arguments.devices)
        return made

    return call_and_wait


@functools.lru_cache(4)
def _place_arguments(call: Call) -> GuardedArguments:
    """Kept, so that a case's next call finds its tensors at the same addresses."""
    device = call.device and str(sys.modules["torch"].empty(0, device=call.device).device)
    taken = [name for name in call.binding.names if name in call.types]
    layouts = {name: Layout.dense(call.types[name], name, device) for name in taken}
    for name in layouts.keys() & call.views.keys():
        view = call.views[name]
        layouts[name] = replace(layouts[name], shape=view.shape, strides=view.strides)
    return GuardedArguments(layouts, [device] if device else [])


def _unpack_values(call: Call, inputs: list[Packed]) -> dict[str, Array]:
    tensors = {**dict(zip(call.inputs, inputs, strict=True)), **call.constants}
    return {name: np.frombuffer(x[0], x[1]).reshape(x[2]) for name, x in tensors.items()}


def _make_views(call: Call, values: dict[str, Array]) -> dict[str, Array]:
    views = call.views.items()
    return values | {name: view_array(values[name], x.shape, x.strides) for name, x in views}


def _run_bound(function: Function, call: Call, tensors: Mapping[str, Any]) -> Any:
    binding, given = call.binding, {**call.variables, **tensors}
    keywords = {parameter: given[name] for parameter, name in binding.keywords.items()}
    for parameter, name in binding.outputs.items():
        torch, type_ = sys.modules["torch"], call.outputs[name]
        dtype, shape = getattr(torch, type_.dtype.numpy.name), tuple(map(int, type_.shape))
        keywords[parameter] = torch.empty(shape, dtype=dtype, device=call.device)
    with contextlib.ExitStack() as stack:
        if binding.state:
            own = list_state(function)
            pairs = ((own[name], given[other]) for name, other in binding.state.items())
            stand_ins = {id(x): make_stand_in(x, tensor, False) for x, tensor in pairs}
            stack.enter_context(substituting_state(function, stand_ins))
        made = function(*(given[name] for name in binding.positional), **keywords)
    return [keywords[parameter] for parameter in binding.outputs] or made


def _name_outputs(call: Call, tensors: Mapping[str, Any], made: Any) -> dict[str, Any]:
    if made is None and all(call.in_place.get(name) in tensors for name in call.outputs):
        return {name: tensors[call.in_place[name]] for name in call.outputs}
    if isinstance(made, Mapping):
        if set(made) != set(call.outputs):
            raise WrongReturn(f"returned {list(made)}, and the outputs are {list(call.outputs)}")
        return {name: made[name] for name in call.outputs}
    listed = list(made) if isinstance(made, tuple | list) else [made]
    if len(listed) != len(call.outputs):
        why = f"the outputs are {', '.join(call.outputs)}, and it gave {len(listed)}"
        raise KernelFault("wrong_result", Diagnostic(why))
    return dict(zip(call.outputs, listed, strict=True))
