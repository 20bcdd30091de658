"""Calls the kernel, or the reference eagerly, on one data set of the traced program."""

import contextlib
import functools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from opspec.backends.protocol import CallResult
from opspec.checking.pair import Caller
from opspec.checking.torch.results import name_results
from opspec.frontends.torch.closures import find_module
from opspec.frontends.torch.exporting import holds_leaves
from opspec.frontends.torch.tensors import to_type
from opspec.frontends.traced import Output, Slot, Traced
from opspec.harness.arguments import GuardedArguments, Layout, describe_placement
from opspec.harness.arrays import to_numpy
from opspec.harness.calls import Run, WrongReturn
from opspec.harness.modules import make_stand_in, substituting_state
from opspec.run.user_code.torch_settings import read_torch_settings, write_torch_settings
from opspec.verdict.datasets.naming import INTERLEAVED, STRIDED
from opspec_lowering.graph import Array


class TorchCaller(Caller):
    libraries = torch.__path__
    backward_data_sets = STRIDED, INTERLEAVED

    def __init__(
        self,
        function: Any,
        traced: Traced,
        given: tuple[Sequence[Any], Mapping[str, Any]],
        state: Sequence[tuple[Any, Slot]],
        originals: Mapping[str, Any],
    ) -> None:
        """`given` is `(args, kwargs)`, and `state` has the function's parameters and buffers.

        `originals` are the reference's tensors, by the graph's names.
        """
        super().__init__(function, traced)
        self._state = state
        self._leaves, self._tree = pytree.tree_flatten(given)
        self._originals = originals
        self._slots = {s.name: s for s in (*traced.arguments.values(), *(s for _, s in state))}
        layouts = {s.name: Layout.of_tensor(originals[s.name]) for s in traced.arguments.values()}
        for x, slot in state:  # a kernel may keep its weights in a layout of its own
            is_placed = x.device == (device := originals[slot.name].device)
            dense = Layout.dense(to_type(x), slot.name, str(device))
            layouts.setdefault(slot.name, Layout.of_tensor(x) if is_placed else dense)
        devices = {y.name: y.device for y in traced.results if isinstance(y, Output)}
        for output, name in traced.cotangents.items():
            layouts[name] = Layout.dense(traced.program.sources[name].type, name, devices[output])
        self.arguments = GuardedArguments(layouts, devices.values())
        self._moved: dict[str, Array] = {}  # tensors that it reshaped, or pointed elsewhere

    def call(self, inputs: Mapping[str, Array], data_set: str) -> CallResult:
        with _preserving_settings():
            made = super().call(inputs, data_set)
        # What the reference changes too is judged as an output.
        updated = {name for name, slot in self._slots.items() if slot.update}
        held = {k: x for k, x in {**made.inputs, **self._moved}.items() if k not in updated}
        return CallResult(made.outputs, {**inputs, **held})

    def _choose_run(self, inputs: Mapping[str, Array], data_set: str) -> Run:
        others = self._load_others(inputs) if data_set == INTERLEAVED else None
        return functools.partial(self._run, is_strided=data_set == STRIDED, others=others)

    def _load_others(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """Tensors in other memory, in which the arguments' floats have changed places."""
        floats = (s.name for s in self._traced.arguments.values() if s.gradient)
        rolled = {name: np.roll(inputs[name], 1) for name in floats}
        return GuardedArguments(self.arguments.layouts).load({**inputs, **rolled})

    def _run(
        self,
        tensors: Mapping[str, Any],
        is_strided: bool = False,
        others: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """`others` are for a second call, which comes before the first one's backward pass."""
        leaves = self._make_leaves(tensors)
        passed = {name: self._pass_leaf(name, x) for name, x in leaves.items()}
        placements = {name: describe_placement(x) for name, x in passed.items()}
        outputs, stand_ins = self._run_forward(passed)
        pending = []  # its graph lives on, as a later layer's would
        if others is not None:
            second = self._make_leaves(others).items()
            pending.append(
                self._run_forward({name: self._pass_leaf(name, x) for name, x in second})
            )
        if self._traced.cotangents:
            seeds = {dy: tensors[dy] for dy in self._traced.cotangents.values()}
            seeds = {name: _spread_out(dy) if is_strided else dy for name, dy in seeds.items()}
            with substituting_state(find_module(self._function), stand_ins):
                outputs |= self._run_backward(outputs, seeds, leaves)
        passed |= {slot.name: stand_ins[id(x)] for x, slot in self._state}
        self._moved = {
            name: to_numpy(x).copy() if isinstance(x, torch.Tensor) else np.empty(0)
            for name, x in passed.items()
            if not isinstance(x, torch.Tensor) or describe_placement(x) != placements[name]
        }
        outputs |= self._make_unused_gradients()
        return outputs | {s.update: passed[name] for name, s in self._slots.items() if s.update}

    def _run_forward(self, passed: Mapping[str, Any]) -> tuple[dict[str, Any], dict[int, Any]]:
        """Gives the outputs, and what stands in for each parameter and buffer afterwards."""
        flat = list(self._leaves)
        for place, slot in self._traced.arguments.items():
            flat[place] = passed[slot.name]
        args, kwargs = pytree.tree_unflatten(flat, self._tree)
        stand_ins = {id(x): passed[slot.name] for x, slot in self._state}
        with (
            substituting_state(find_module(self._function), stand_ins),
            torch.set_grad_enabled(bool(self._traced.cotangents)),
        ):
            outputs = name_results(self._traced, self._function(*args, **kwargs))
        if not holds_leaves((args, kwargs), flat, self._tree):
            raise WrongReturn("changed a list or a dict that it was given")
        return outputs, stand_ins

    def _make_unused_gradients(self) -> dict[str, Any]:
        """Zeros, for parameters of the reference that it does not use and the kernel lacks."""
        lacked = (s for s in self._traced.state.values() if s.name not in self._slots)
        return {s.gradient: torch.zeros_like(self._originals[s.name]) for s in lacked if s.gradient}

    def _make_leaves(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Each requires a gradient if the reference's does."""
        leaves = {name: tensors[name] for name in self._slots}
        own = {slot.name: x for x, slot in self._state}
        for name, original in ((name, self._originals[name]) for name in self._slots):
            if name in own or original.requires_grad:
                like, tensor = own.get(name, original), leaves[name].detach()
                leaves[name] = make_stand_in(like, tensor, original.requires_grad)
        return leaves

    def _pass_leaf(self, name: str, leaf: Any) -> Any:
        """Autograd lets nothing change a leaf in place, so a tensor that may change is no leaf."""
        slot = self._slots[name]
        may_change = slot.update or not self._originals[name].is_leaf
        if not (slot.gradient and slot.kind == "argument" and may_change):
            return leaf
        with torch.enable_grad():
            return _Identity.apply(leaf)

    def _run_backward(
        self, outputs: Mapping[str, Any], tensors: Mapping[str, Any], leaves: Mapping[str, Any]
    ) -> dict[str, Any]:
        types = self._traced.program.graph.outputs
        seeds = [(outputs[y], tensors[dy]) for y, dy in self._traced.cotangents.items()]
        wanted = {slot.gradient: leaves[n] for n, slot in self._slots.items() if slot.gradient}
        if any(outputs[y].shape != types[y].type.shape for y in self._traced.cotangents):
            return {}  # the outputs' shapes will be reported
        if not (seeds := [(y, dy) for y, dy in seeds if y.requires_grad]):
            raise WrongReturn("returned no tensor that requires a gradient, so it has no backward")
        ends, ours = [y for y, _ in seeds], list(wanted.values())
        # Reentrant checkpointing refuses `inputs`, and without it other leaves would get a `.grad`.
        inputs = ours if _find_leaves(ends) - set(map(id, ours)) else None
        with torch.autocast(ends[0].device.type, enabled=False):
            torch.autograd.backward(ends, [dy for _, dy in seeds], inputs=inputs)
        lacking = {name for name, x in wanted.items() if x.grad is None}
        self.without_gradient = [s.label for s in self._slots.values() if s.gradient in lacking]
        return {
            name: torch.zeros_like(x) if name in lacking else x.grad.to_dense()
            for name, x in wanted.items()
        }


class _Identity(torch.autograd.Function):  # type: ignore[misc]
    """Gives the same memory, but not as a view."""

    @staticmethod
    def forward(context: Any, x: Any) -> Any:
        return x.new_empty(0).set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())

    @staticmethod
    def backward(context: Any, dy: Any) -> Any:
        return dy


def _spread_out(x: Any) -> Any:
    """With a NaN after each element. Unlike an expanded tensor, it can hold any values."""
    return torch.stack([x, torch.full_like(x, torch.nan)], -1)[..., 0]


def _find_leaves(ends: Iterable[Any]) -> set[int]:
    """The ids of the tensors in which a backward pass from these would leave gradients."""
    waiting = [y.grad_fn for y in ends]
    seen: set[Any] = {None}
    for node in waiting:
        if node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


@contextlib.contextmanager
def _preserving_settings() -> Iterator[None]:
    """A kernel that turns TF32 on must not thereby make its reference need it."""
    settings = read_torch_settings()
    torch.clear_autocast_cache()  # it holds weights in 16 bits, and ours change
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        write_torch_settings(settings)


@contextlib.contextmanager
def preserving_random_state(tensors: Iterable[Any]) -> Iterator[None]:
    """Python's, NumPy's, and PyTorch's on the CPU and on these tensors' devices."""
    devices = list({x.device for x in tensors if x.device.type not in ("cpu", "meta")})
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
