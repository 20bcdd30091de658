"""Runs a `torch.nn.Module` with other parameters and buffers, and leaves it as it was."""

import contextlib
import re
import sys
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

from opspec.run.user_code.fingerprints import is_tensor


def is_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def list_state(module: Any) -> dict[str, Any]:
    """Its parameters and then its buffers. A tied tensor has its first name only."""
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    return {name.replace("_orig_mod.", ""): x for name, x in state.items()}  # `torch.compile`'s


def match_state(own: Mapping[str, Hashable], offered: Mapping[str, Hashable]) -> dict[str, str]:
    """Pairs a module's tensors with others of the same type: by name, or else in order.

    Both map names to types. A name that has no partner is left out.
    """
    spellings = {name.replace(".", "_"): name for name in offered}
    named = {name: spellings.get(name.replace(".", "_"), "") for name in own}
    pairs = {name: other for name, other in named.items() if offered.get(other) == own[name]}
    if len(pairs) < min(len(own), len(offered)):
        # Once a layer is fused away, `2.weight` is another layer's on each side.
        pairs = {a: b for a, b in pairs.items() if not re.search(r"(^|\.)\d+\.", a)}
    free = [name for name in offered if name not in pairs.values()]
    for name in (each for each in own if each not in pairs):
        if other := next((each for each in free if offered[each] == own[name]), None):
            pairs[name] = other
            free.remove(other)
    return pairs


def make_stand_in(original: Any, tensor: Any, requires_grad: bool) -> Any:
    """The tensor, as a parameter if the original is one, and with the original's attributes."""
    parameter = sys.modules["torch"].nn.Parameter
    made = parameter(tensor, False) if isinstance(original, parameter) else tensor
    vars(made).update(vars(original))
    return made.requires_grad_(requires_grad)


@contextlib.contextmanager
def substituting_state(module: Any, stand_ins: dict[int, Any]) -> Iterator[None]:
    """Replaces each tensor whose id is a key, under all of its names.

    If the block assigns another tensor there, as `self.mean = ...` does, `stand_ins` gets that.
    """
    inner = module.modules() if stand_ins else ()
    tables = [table for m in inner for table in (m._parameters, m._buffers, vars(m))]
    slots = [(t, key, x) for t in tables for key, x in t.items() if id(x) in stand_ins]
    given = dict(stand_ins)
    for table, key, original in slots:
        table[key] = given[id(original)]
    try:
        yield
    finally:
        for table, key, original in slots:
            if (now := dict(table.items()).get(key)) is not given[id(original)]:
                stand_ins[id(original)] = now
            table[key] = original


@contextlib.contextmanager
def restoring_modules(
    modules: Iterable[Any], others: Iterable[Any], substituted: Collection[int]
) -> Iterator[None]:
    """Undoes what the block does to their attributes, such as filling a cache, and to `others`.

    The tensors whose ids are `substituted` are out of its reach, and need no copy.
    """
    tables = [vars(inner) for module in modules for inner in module.modules()]
    held = [each for table in tables for each in table.values()]
    containers = [*tables, *(each for each in held if type(each) in (dict, OrderedDict, list, set))]
    saved = [(each, each.copy()) for each in containers]
    items = (x for each in containers for x in (each.values() if isinstance(each, dict) else each))
    tensors = {id(x): x for x in (*items, *others) if is_tensor(x) and id(x) not in substituted}
    copies = [(x, x.detach().clone()) for x in tensors.values() if _is_dense(x)]
    try:
        yield
    finally:
        for container, contents in saved:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        # A kernel that writes through a pointer leaves the version counter as it was.
        with contextlib.suppress(RuntimeError):  # from a device that the kernel has wrecked
            for tensor, values in copies:
                if not tensor.equal(values):
                    with sys.modules["torch"].inference_mode(tensor.is_inference()):
                        tensor.data.copy_(values)


def _is_dense(tensor: Any) -> bool:
    return tensor.layout == sys.modules["torch"].strided and not tensor.is_meta
