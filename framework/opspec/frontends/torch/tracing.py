"""From a function and its arguments to a program."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.utils import _pytree as pytree

from opspec.errors import SpecError
from opspec.frontends.torch import gradients
from opspec.frontends.torch.closures import find_module, hides_tensor
from opspec.frontends.torch.exporting import Exported, export_function
from opspec.frontends.torch.labels import label_arguments, list_paths
from opspec.frontends.torch.origins import READS_A_VALUE, Origin, locate_caller
from opspec.frontends.torch.tensors import TorchTensor, to_type, view_as_array
from opspec.frontends.torch.walking import Walker
from opspec.frontends.traced import Kind, Output, Slot, Traced, describe_value, require_call
from opspec.frontends.uses import Uses
from opspec.harness.modules import make_stand_in, substituting_state
from opspec.language.names import UniqueNames, make_dotted_name
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.held import borrow_array, hold_array
from opspec.program.program import Program
from opspec_lowering.graph import Graph, Location, Ref, weights, with_operands
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.pruning import prune

StateAs = Literal["inputs", "constants"]
_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size)
_HIDES_TENSORS = (
    "in which opspec cannot see the tensors. Pass them in tuples, lists or dicts, or register the "
    "class with torch.export.register_dataclass"
)
_FROM_OUTSIDE = (
    "a tensor that is neither an argument, nor a parameter or a buffer of the reference. Pass it "
    "as an argument, or make the reference a module that holds it"
)
IS_LAZY = "has no values yet; call its lazy module once"
_UNSEEN_CHANGE = (
    "this changes a tensor that requires a gradient under no_grad, so autograd's gradient is not "
    "the function's. Write x + (changed - x).detach()"
)


def trace_program(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    grad: bool = False,
    state_as: StateAs = "inputs",
) -> Traced:
    """The given data is the arguments' own. Nothing of the caller's is changed.

    `state_as` says what a module's parameters and buffers become. Raises SpecError.
    """
    at = locate_caller()
    try:
        require_call(function, args, kwargs)
        with _leaving_inference_mode(find_module(function)):
            return _Tracer(at, grad).trace(function, tuple(args), dict(kwargs or {}), state_as)
    except RuleError as error:
        raise SpecError(at, str(error)) from None


@contextlib.contextmanager
def _leaving_inference_mode(module: Any) -> Iterator[None]:
    """Export cannot copy the parameters of a module that was built in that mode."""
    made_there = [x for _, _, x in _list_state(module) if _is_from_inference(x)]
    with torch.inference_mode(False):
        copies = {id(x): make_stand_in(x, x.detach().clone(), x.requires_grad) for x in made_there}
        with substituting_state(module, copies):
            yield


def _is_from_inference(x: TorchTensor) -> bool:
    return not is_lazy(x) and bool(x.is_inference())


class _Tracer:
    """Tensors are known by their identity. Its methods raise RuleError."""

    def __init__(self, at: Location, grad: bool) -> None:
        self._at, self._grad = at, grad
        self._builder, self._names = GraphBuilder(), UniqueNames()
        self._walker = Walker(self._builder, Origin(at), grad)
        self._tensors: dict[int, TorchTensor] = {}  # those that have a slot
        self._slots: dict[int, Slot] = {}
        self._refs: dict[int, Ref] = {}
        self._outputs: dict[str, Ref] = {}
        self._fixed: list[TorchTensor] = []
        self._is_one_grad = False

    def trace(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], state_as: StateAs
    ) -> Traced:
        leaves, tree = pytree.tree_flatten((args, kwargs))
        labels = label_arguments(function, args, kwargs)
        given = {n: x for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
        for label, x in zip(labels, leaves, strict=True):
            is_hidden = not isinstance(x, torch.Tensor) and hides_tensor(x)
            require(not is_hidden, f"{label} is {describe_value(x)}, {_HIDES_TENSORS}")
        for n, x in given.items():
            self._declare(x, labels[n], "argument", "inputs")
        state = _list_state(find_module(function))
        size = sum(x.numel() * x.element_size() for _, _, x in state if not is_lazy(x))
        borrows = state_as == "constants" and size > weights.MOST_INLINE_BYTES
        for label, kind, x in state:
            self._declare(x, label, kind, state_as, borrows)
        with torch.set_grad_enabled(self._grad):
            exported = export_function(function, leaves, tree, self._at)
        results = self._add_forward(exported)
        self._note_uses()
        cotangents = self._add_backward(results) if self._grad else {}
        require(self._outputs, "the function returns no tensor and changes none")
        return Traced(
            self._finish(),
            {n: self._slots[id(x)] for n, x in given.items()},
            {label: self._slots[id(x)] for label, _, x in state},
            results,
            exported.result_tree,
            cotangents,
            "aten.binary_cross_entropy.default" in exported.ops,
            self._is_one_grad,
            exported.assigned,
            self._fixed,
        )

    def _claim_name(self, label: str) -> str:
        """It has no two underscores in a row, so it is none that the builder makes up."""
        return self._names.claim(make_dotted_name(label))

    def _declare(
        self, x: TorchTensor, label: str, kind: Kind, role: StateAs, borrows: bool = False
    ) -> None:
        if id(x) in self._slots:
            return
        require(not is_lazy(x), f"{label} {IS_LAZY}")
        try:
            source = (borrow_array if borrows else hold_array)(view_as_array(x))
        except RuleError as error:
            raise RuleError(f"{label}: {error}") from None
        declare = self._builder.input if role == "inputs" else self._builder.constant
        self._tensors[id(x)], self._refs[id(x)] = x, declare(self._claim_name(label), source)
        self._slots[id(x)] = Slot(self._refs[id(x)].name, label, kind)

    def _read(self, x: TorchTensor, placeholder: str) -> Ref:
        if id(x) not in self._refs:
            require(isinstance(x, torch.Tensor), f"the function reads {describe_value(x)}")
            needs = f"a gradient is required of {_FROM_OUTSIDE} (it is {to_type(x)})"
            require(not (self._grad and x.requires_grad), needs)
            self._fixed += [x] if x.requires_grad else []
            label = placeholder.partition("_")[2].removeprefix("held_").lstrip("0123456789")
            name = self._claim_name(label.replace("lifted_tensor", "constant"))
            self._refs[id(x)] = self._builder.constant(name, hold_array(view_as_array(x)))
        return self._refs[id(x)]

    def _add_output(self, label: str, y: Ref) -> str:
        name = self._claim_name(label)
        self._outputs[name] = y
        return name

    def _change_slot(self, key: int, **changes: Any) -> None:
        self._slots[key] = dataclasses.replace(self._slots[key], **changes)

    def _add_forward(self, exported: Exported) -> list[Any]:
        """Gives the leaves of the result."""
        made = iter(
            self._walker.walk(
                exported.program.graph_module,
                lambda name: self._read(exported.tensors[name], name),
                [*exported.outputs, *exported.updates.values()],
            )
        )
        paths = list_paths(pytree.tree_unflatten(exported.results, exported.result_tree))
        results = [
            Output(self._add_output(f"out{path}", next(made)), str(y.device))
            if isinstance(y, torch.Tensor)
            else _require_plain(y)
            for y, path in zip(exported.results, paths, strict=True)
        ]
        for placeholder, y in zip(exported.updates, made, strict=True):
            key = id(exported.tensors[placeholder])
            require(key in self._slots, f"the function changes {_FROM_OUTSIDE}")
            # Batch norm in inference is said to write its statistics back as they were.
            if y != self._refs[key]:
                self._require_apart(key)
                self._change_slot(key, update=self._add_output(f"new {self._slots[key].name}", y))
        return results

    def _require_apart(self, key: int) -> None:
        for other, x in self._tensors.items():
            if other != key and _overlap(self._tensors[key], x):
                changed, second = self._slots[key].label, self._slots[other].label
                raise RuleError(
                    f"the function changes {changed}, which shares memory with {second}; "
                    "pass a clone of one of them"
                )

    def _note_uses(self) -> None:
        uses = Uses(prune(self._builder.nodes, (y.name for y in self._outputs.values())))
        for key, x in self._tensors.items():
            ref = self._refs[key]
            self._change_slot(
                key,
                is_index=uses.is_only_an_index(ref),
                is_nonnegative=uses.is_under_a_root(ref) and not (view_as_array(x) < 0).any(),
            )

    def _add_backward(self, results: Sequence[Any]) -> dict[str, str]:
        """Gives the cotangents."""
        keys = [key for key, x in self._tensors.items() if x.requires_grad]
        require(keys, "grad=True, but no argument or parameter requires a gradient")
        wanted = [self._refs[key] for key in keys]
        nodes = gradients.follow_detours(self._builder.nodes, self._walker.detours or {})
        active = gradients.find_differentiable(nodes, wanted)
        self._require_seen_changes(active, results)
        seeds = {}
        for name in (each.name for each in results if isinstance(each, Output)):
            if (y := self._outputs[name]) in active:
                source = Source("default", y.type)
                seeds[name] = y, self._builder.input(self._claim_name(f"grad {name}"), source)
        require(seeds, "grad=True, but no result depends on a tensor that requires a gradient")
        ends = [y for y, _ in seeds.values()]
        detours = self._walker.detours or {}
        self._is_one_grad = gradients.is_one_grad(self._builder.nodes, detours, ends, wanted)
        found = gradients.add_gradients(self._builder, nodes, [*seeds.values()], wanted, self._at)
        for key, dx in zip(keys, found, strict=True):
            self._change_slot(key, gradient=self._add_output(f"grad {self._slots[key].name}", dx))
        return {name: dy.name for name, (_, dy) in seeds.items()}

    def _require_seen_changes(self, active: set[Ref], results: Sequence[Any]) -> None:
        ends = [self._outputs[each.name].name for each in results if isinstance(each, Output)]
        upstream = {y for node in prune(self._builder.nodes, ends) for y in node.results}
        for old, new, origin in self._walker.unseen_changes:
            if old in active and new in upstream:
                raise SpecError(origin.location, _UNSEEN_CHANGE)

    def _finish(self) -> Program:
        """Without the marks of detours and what nothing reads, and with the outputs' own names."""
        builder, marks = self._builder, self._walker.detours or {}
        same: dict[str, Ref] = {}
        for node in (each for each in builder.nodes if each.results[0].name in marks):
            same[node.results[0].name] = same.get(node.arguments["x"].name, node.arguments["x"])
        outputs = {name: same.get(y.name, y) for name, y in self._outputs.items()}
        names = {y: name for name, y in reversed(outputs.items()) if y.name not in builder.sources}

        def rename(x: Any) -> Any:
            x = same.get(x.name, x) if isinstance(x, Ref) else x
            return Ref(names[x], x.type) if x in names else x

        nodes = [
            dataclasses.replace(
                node,
                arguments=with_operands(node.arguments, rename),
                results=tuple(map(rename, node.results)),
            )
            for node in builder.nodes
            if node.results[0].name not in marks
        ]
        outputs = {name: rename(y) for name, y in outputs.items()}
        nodes = prune(nodes, (y.name for y in outputs.values()))
        kept = {*outputs.values(), *(x for node in nodes for x in node.operands)}
        constants = tuple(x for x in builder.constants if x in kept)
        graph = Graph(tuple(builder.inputs), constants, tuple(nodes), outputs, self._at)
        sources = {x.name: builder.sources[x.name] for x in (*graph.inputs, *constants)}
        places = {y: node.location for node in nodes for y in node.results}
        locations = {name: places.get(y, self._at) for name, y in outputs.items()}
        # A gradient has no line of its own, so it gets the one that first uses its tensor.
        readers = {x: node.location for node in reversed(nodes) for x in node.operands}
        for key, slot in self._slots.items():
            if slot.gradient:
                locations[slot.gradient] = readers.get(self._refs[key], self._at)
        return Program(graph, sources, locations=locations, casts_saturate=False)


def _list_state(module: Any) -> list[tuple[str, Kind, TorchTensor]]:
    if module is None:
        return []
    kinds: dict[Kind, Any] = {"parameter": module.named_parameters, "buffer": module.named_buffers}
    return [(label, kind, x) for kind, find in kinds.items() for label, x in find()]


def _require_plain(result: Any) -> Any:
    require(not isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool), READS_A_VALUE)
    require(
        isinstance(result, _PLAIN),
        f"the function returns {describe_value(result)}, in which opspec cannot see the tensors; "
        "return them in tuples, lists or dicts",
    )
    return result


def _overlap(a: TorchTensor, b: TorchTensor) -> bool:
    """Whether they have a byte in common. Slices of one tensor may interleave and have none."""
    if a.device != b.device or a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr():
        return False
    room = np.empty(a.untyped_storage().nbytes(), np.uint8)
    first, second = (
        np.lib.stride_tricks.as_strided(
            room[x.storage_offset() * x.element_size() :],
            (*x.shape, x.element_size()),
            (*(stride * x.element_size() for stride in x.stride()), 1),
        )
        for x in (a, b)
    )
    return bool(np.shares_memory(first, second))
