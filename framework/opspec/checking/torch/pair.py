"""Pairs a PyTorch kernel with its reference, and leaves the caller's state as it was."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opspec.checking.pair import Pair
from opspec.checking.torch.calling import TorchCaller, preserving_random_state
from opspec.checking.torch.state import find_slots, is_training, pair_state, wrap_with_modules
from opspec.frontends.torch.closures import find_module, list_closed_tensors
from opspec.frontends.torch.tensors import to_type
from opspec.frontends.torch.tracing import trace_program
from opspec.harness.modules import restoring_modules


@contextlib.contextmanager
def open_pair(
    kernel: Any, reference: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, grad: bool
) -> Iterator[Pair]:
    leaves = pytree.tree_leaves((args, kwargs or {}))
    closed = [list_closed_tensors(each) for each in (kernel, reference)]
    kernel, reference = (wrap_with_modules(each, leaves) for each in (kernel, reference))
    modules = [each for each in map(find_module, (kernel, reference)) if each is not None]
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    tensors += [x for module in modules for x in module.parameters()]
    with preserving_random_state(tensors), torch.inference_mode(False):
        traced = trace_program(reference, args, kwargs, grad)
        theirs = find_slots(reference, traced.state)
        pairing = pair_state(kernel, reference, theirs, traced.program.graph)
        own = pairing.slots
        given = tuple(args), dict(kwargs or {})
        flat = pytree.tree_leaves(given)
        originals = {slot.name: flat[place] for place, slot in traced.arguments.items()}
        originals |= {slot.name: x for x, slot in theirs}
        others = [x for each in closed for x in each.values()]
        with restoring_modules(modules, others, {id(x) for x, _ in (*own, *theirs)}):
            yield Pair(
                "PyTorch",
                traced,
                TorchCaller(kernel, traced, given, own, originals),
                TorchCaller(reference, traced, given, theirs, originals),
                list(map(is_training, modules)),
                _warn_of_constants(closed[1], traced.fixed),
                list(pairing.list_remarks()),
            )


def _warn_of_constants(closed: Mapping[str, Any], fixed: Iterable[Any]) -> list[str]:
    known = {id(x): name for name, x in closed.items()}
    names = dict.fromkeys(known.get(id(x), f"a parameter {to_type(x)}") for x in fixed)
    return [f"{name} kept its values throughout; pass it as an argument" for name in names]
