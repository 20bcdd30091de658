"""Finds the parameters and buffers of a kernel and of its reference, and pairs them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opspec.errors import OpspecError
from opspec.frontends.torch.closures import find_module, list_modules
from opspec.frontends.torch.tracing import IS_LAZY
from opspec.frontends.traced import Slot
from opspec.harness.arrays import name_dtype
from opspec.harness.modules import list_state, match_state
from opspec_lowering.graph import Graph, Ref

_MOST_NAMED = 8
_LAST_PLACES = 2


@dataclass(frozen=True)
class Pairing:
    slots: list[tuple[Any, Slot]]  # the kernel's tensors, each with the slot of its partner
    by_order: dict[str, str]  # the kernel's names, with their partners' where those differ
    own_tables: list[str]  # buffers that the kernel keeps, though they have partners

    def list_remarks(self) -> Iterator[str]:
        """What may be behind a wrong result."""
        if pairs := [f"{own} = {theirs}" for own, theirs in self.by_order.items()]:
            listed = ", ".join(pairs[:_MOST_NAMED]) + ", ..." * (len(pairs) > _MOST_NAMED)
            yield f"the kernel got the reference's tensors by order and shape: {listed}"
        for name in self.own_tables[:_MOST_NAMED]:
            yield f"its buffer {name} is not persistent, and differs from the reference's"


class Closure(torch.nn.Module):  # type: ignore[misc]
    """A function, as a module that holds the modules which the function uses."""

    def __init__(self, function: Callable[..., Any], modules: Mapping[str, Any]) -> None:
        super().__init__()
        object.__setattr__(self, "forward", function)  # which may be a module, but is no child
        self._modules.update(modules)


def wrap_with_modules(function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    """A callable like the function, from which `find_module` leads to all of its state.

    So `lambda x: model(x).logits` has the model's parameters.
    """
    modules = list_modules(function, leaves)
    is_whole = all(each is find_module(function) for each in modules.values())
    return function if is_whole else Closure(function, modules)


def list_tensors(function: Any) -> dict[str, Any]:
    """The parameters and buffers of what `wrap_with_modules` gave."""
    module = find_module(function)
    if isinstance(module, Closure) and len(module._modules) == 1:
        (module,) = module.children()
    return list_state(module) if module is not None else {}


def is_training(module: Any) -> bool:
    return next(bool(each.training) for each in module.modules() if not isinstance(each, Closure))


def find_slots(reference: Any, slots: Mapping[str, Slot]) -> list[tuple[Any, Slot]]:
    """Each of the reference's parameters and buffers, with its place in the traced graph."""
    if (module := find_module(reference)) is None:
        return []
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    return [(tensors[name], slot) for name, slot in slots.items()]


def pair_state(
    kernel: Any, reference: Any, slots: Sequence[tuple[Any, Slot]], graph: Graph
) -> Pairing:
    """Finds partners in the reference for the kernel's parameters and buffers.

    Raises OpspecError for one that has no partner, unless it is a buffer that no checkpoint holds.
    """
    own, theirs = list_tensors(kernel), list_tensors(reference)
    if lazy := [name for name, x in own.items() if torch.nn.parameter.is_lazy(x)]:
        raise OpspecError(f"the kernel's {lazy[0]} {IS_LAZY}")
    by_id = {id(x): slot for x, slot in slots}
    shared = {id(x): x for x in own.values() if id(x) in by_id}
    if isinstance(reference, Closure):  # it may name a whole model, and use one layer
        reads = (x for node in graph.nodes for x in node.operands if isinstance(x, Ref))
        used = {x.name for x in reads}
        theirs = {name: x for name, x in theirs.items() if by_id[id(x)].name in used}
    own_types, their_types = (
        {name: f"{name_dtype(x)}{list(x.shape)}" for name, x in side.items() if id(x) not in shared}
        for side in (own, theirs)
    )
    pairs = match_state(own_types, their_types)
    optional = _find_transient_buffers(kernel) | _find_transient_buffers(reference)
    optional -= {id(x) for x, slot in slots if slot.update}
    extra = [n for n in own_types if n not in pairs and id(own[n]) not in optional]
    missing = [n for n in their_types if n not in pairs.values() and id(theirs[n]) not in optional]
    if extra or missing:
        lines = ["the kernel runs with the reference's parameters and buffers, but these differ"]
        lines += _list_unmatched("kernel", extra, own_types)
        lines += _list_unmatched("reference", missing, their_types)
        lines += ["give both the same shapes and dtypes, or pass these tensors as arguments"]
        raise OpspecError("\n".join(lines))
    # No checkpoint will replace a table that the kernel computes itself, so a wrong one must show.
    tables = {
        name: other
        for name, other in pairs.items()
        if {id(own[name]), id(theirs[other])} <= optional and _differ(own[name], theirs[other])
    }
    paired = [(own[a], by_id[id(theirs[b])]) for a, b in pairs.items() if a not in tables]
    paired += [(x, by_id[key]) for key, x in shared.items()]
    return Pairing(paired, {a: b for a, b in pairs.items() if a != b}, list(tables))


def _differ(own: Any, theirs: Any) -> bool:
    """By more than two ways of computing one table would."""
    if own.is_meta:
        return False
    places = _LAST_PLACES * torch.finfo(own.dtype).eps if own.is_floating_point() else 0
    return not own.cpu().double().allclose(theirs.cpu().double(), places, 0, equal_nan=True)


def _find_transient_buffers(function: Any) -> set[int]:
    """The ids of those that are not persistent, such as a table of rotary angles."""
    module = find_module(function)
    inner = module.modules() if module is not None else ()
    return {id(m._buffers.get(name)) for m in inner for name in m._non_persistent_buffers_set}


def _list_unmatched(side: str, names: Sequence[str], types: Mapping[str, str]) -> list[str]:
    listed = ", ".join(f"{name} {types[name]}" for name in names[:_MOST_NAMED])
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return [f"  only in the {side}: {listed}{more}"] if names else []
