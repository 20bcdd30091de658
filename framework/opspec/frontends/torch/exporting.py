"""Runs torch.export on a function, and has PyTorch decompose the ops that the table lacks."""

import contextlib
import functools
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._decomp
from torch.utils import _pytree as pytree

from opspec.errors import OpspecError, SpecError
from opspec.frontends.torch.aten import TABLE
from opspec.frontends.torch.closures import list_modules
from opspec.frontends.torch.origins import OriginRecorder, locate_error
from opspec.frontends.torch.tensors import TorchTensor
from opspec_lowering.graph import Location

_CHANGES_A_CONTAINER = (
    "the function changes a list or a dict that it is given; return the new tensors, or copy them "
    "into the old ones"
)
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


@dataclass(frozen=True)
class Exported:
    program: Any  # an ExportedProgram, with no op that works in place
    tensors: dict[str, TorchTensor]  # the user's own, by placeholder
    updates: dict[str, Any]  # by placeholder, the node that is its new value
    outputs: list[Any]  # a node for each tensor among the results
    results: list[Any]  # the leaves of the result, whose tensors are fake
    result_tree: Any
    ops: set[str]  # that the function called, before any was decomposed
    assigned: list[str]  # the plain attributes of its modules that it changed


def name_op(op: Any) -> str:
    """As the table has it."""
    return str(op.name()).removeprefix("aten::").removeprefix("opspec::").replace("::", ".")


def holds_leaves(arguments: Any, leaves: Sequence[Any], tree: Any) -> bool:
    """Whether the lists and dicts among a call's arguments are as they were before it."""
    now, structure = pytree.tree_flatten(arguments)
    return structure == tree and all(a is b for a, b in zip(now, leaves, strict=True))


def export_function(
    function: Callable[..., Any], leaves: Sequence[Any], tree: Any, at: Location
) -> Exported:
    """`leaves` and `tree` are those of `(args, kwargs)`. Raises OpspecError."""
    given = list({id(x): x for x in leaves if isinstance(x, torch.Tensor)}.values())
    modules = {id(each): each for each in list_modules(function, leaves).values()}.values()
    paths = {id(m): path for each in reversed(modules) for path, m in each.named_modules()}
    recorder = OriginRecorder(paths, at)
    returned: list[Any] = []
    assigned: list[str] = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *tensors: TorchTensor) -> tuple[TorchTensor, ...]:
            fakes = dict(zip(map(id, given), tensors, strict=True))
            passed = [fakes.get(id(x), x) for x in leaves]
            args, kwargs = pytree.tree_unflatten(passed, tree)
            before = _list_attributes(modules)
            with recorder:
                returned[:] = pytree.tree_flatten(function(*args, **kwargs))
            for key, now in _list_attributes(modules).items():
                if list(map(id, now)) != list(map(id, before.get(key, ()))):
                    assigned.append(key[1])
            if not holds_leaves((args, kwargs), passed, tree):
                raise SpecError(at, _CHANGES_A_CONTAINER)
            return tuple(y for y in returned[0] if isinstance(y, torch.Tensor))

    flat = Flat()
    # As its children they get fake parameters, and have their attributes put back afterwards.
    flat.held = torch.nn.ModuleList(modules)
    # Each has a storage of its own, since export refuses to update arguments that share one.
    blanks = [x.new_empty_strided(x.shape, x.stride()) for x in map(torch.Tensor.detach, given)]
    try:
        with _quiet():
            program = torch.export.export(flat, tuple(blanks), strict=False)
            ops = {str(node.target) for node in program.graph.nodes}
            _keep_origins(program.graph_module)
            program = program.run_decompositions(dict(_choose_decompositions()))
    except OpspecError:
        raise
    except Exception as error:
        said = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        raise SpecError(
            locate_error(error) or at, f"torch.export cannot trace this: {said}"
        ) from error
    tensors, updates, outputs = _read_signature(program, flat, given)
    # Export detaches a parameter that none of the modules holds, which would hide its gradient.
    for name in program.graph_signature.inputs_to_lifted_tensor_constants:
        same = (x for x in recorder.parameters.values() if _is_alias(x, tensors[name]))
        tensors[name] = next(same, tensors[name])
    return Exported(program, tensors, updates, outputs, returned[0], returned[1], ops, assigned)


def _list_attributes(modules: Iterable[Any]) -> dict[tuple[int, str], list[Any]]:
    """The leaves of each, by its module's identity and its path. Buffers are not among them."""
    return {
        (id(module), f"{path}.{name}".lstrip(".")): pytree.tree_leaves(value)
        for root in modules
        for path, module in root.named_modules()
        for name, value in vars(module).items()
        if name not in _OF_EVERY_MODULE
    }


def _is_alias(a: TorchTensor, b: TorchTensor) -> bool:
    return bool((a.device, a.dtype) == (b.device, b.dtype) and a.is_set_to(b))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Export warns of its own workings, and logs a traceback beside the error that it raises."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _keep_origins(module: Any) -> None:
    """A block under `no_grad` or `autocast` is a subgraph, which decomposing calls as compiled
    Python. Only an interpreter hands each node's notes on to the nodes that it becomes."""
    for node in module.graph.nodes:
        if str(node.target) in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            block = module.get_submodule(
                next(x.target for x in node.all_input_nodes if x.op == "get_attr")
            )
            block.forward = torch.fx.Interpreter(block).run
            _keep_origins(block)


def _read_signature(
    program: Any, flat: Any, given: Sequence[TorchTensor]
) -> tuple[dict[str, TorchTensor], dict[str, Any], list[Any]]:
    held = dict(program.constants)
    held |= dict(flat.named_parameters(remove_duplicate=False))
    held |= dict(flat.named_buffers(remove_duplicate=False))
    arguments, tensors, placeholders = iter(given), {}, {}
    for each in program.graph_signature.input_specs:
        is_given = each.kind.name == "USER_INPUT"
        tensors[each.arg.name] = next(arguments) if is_given else held.get(each.target)
        placeholders[each.target or each.arg.name] = each.arg.name
    nodes = program.graph.output_node().args[0]
    ends = list(zip(program.graph_signature.output_specs, nodes, strict=True))
    updates = {placeholders[each.target]: node for each, node in ends if each.target}
    return tensors, updates, [node for each, node in ends if each.kind.name == "USER_OUTPUT"]


@functools.cache
def _choose_decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, and PyTorch's others for the ops that are left."""
    further = {
        op: function
        for op, function in torch._decomp.decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload)
        and not op._schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
    }
    chosen = {}
    for op, function in (further | torch.export.default_decompositions().materialize()).items():
        entry = TABLE.get(name_op(op))
        if entry is None:
            chosen[op] = function
        elif entry.takes:
            chosen[op] = functools.partial(_decompose_unless, entry.takes, function)
    return chosen


def _decompose_unless(
    takes: Callable[..., bool], decompose: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    return NotImplemented if takes(*args) else decompose(*args, **kwargs)
