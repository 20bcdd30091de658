"""The modules and tensors that a function reaches other than as its tensor arguments."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree


def find_module(function: Any) -> Any:
    """The module whose parameters and buffers are this callable's own, or None."""
    while not isinstance(function, torch.nn.Module) or hasattr(function, "_orig_mod"):
        links = ("_orig_mod", "func", "__self__", "__wrapped__")
        inner = [getattr(function, link) for link in links if hasattr(function, link)]
        if not inner:
            return None
        function = inner[0]
    return function


def list_modules(function: Any, leaves: Sequence[Any]) -> dict[str, Any]:
    """By name: its own module first, then those that it is given or reads by name."""
    near = [("self", find_module(function)), *((f"argument{n}", x) for n, x in enumerate(leaves))]
    near += _list_named_values(function)
    return {name: each for name, each in near if isinstance(each, torch.nn.Module)}


def list_closed_tensors(function: Any) -> dict[str, Any]:
    """Those that it reads by name, or that `functools.partial` has bound."""
    return {name: x for name, x in _list_named_values(function) if isinstance(x, torch.Tensor)}


def hides_tensor(value: Any, depth: int = 3) -> bool:
    """Whether an object that pytree does not take apart, such as a dataclass, holds a tensor."""
    if callable(value) or inspect.ismodule(value) or not depth:
        return False
    fields = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
    held = pytree.tree_leaves([*fields, *getattr(value, "__dict__", {}).values()])
    return any(isinstance(x, torch.Tensor) or hides_tensor(x, depth - 1) for x in held)


def _list_named_values(function: Any) -> Iterator[tuple[str, Any]]:
    """Its closure and globals, and those of the helpers in its file, with `self.model` and such."""
    while isinstance(function, functools.partial):
        yield from ((f"bound{n}", x) for n, x in enumerate(function.args))
        yield from function.keywords.items()
        function = function.func
    if find_module(function) is not None:
        return
    function = inspect.unwrap(function)
    if callable(function) and not inspect.isroutine(function):
        function = function.__call__
    owner = {"self": function.__self__} if inspect.ismethod(function) else {}
    functions = [getattr(function, "__func__", function)]
    for each in filter(inspect.isfunction, functions):  # it grows on the way
        named = inspect.getclosurevars(each)
        values = {**owner, **named.globals, **named.nonlocals}
        keys = {x for x in (*each.__code__.co_consts, *values.values()) if isinstance(x, str)}
        for name, value in values.items():
            yield name, value
            if isinstance(value, list | tuple | dict):
                yield from _list_items(name, value, keys)
            elif inspect.isfunction(value):
                helper = inspect.unwrap(value)
                is_near = getattr(helper, "__globals__", None) is each.__globals__
                functions += [helper] if is_near and helper not in functions else []
            elif not isinstance(value, torch.nn.Module) and not inspect.ismodule(value):
                attributes = getattr(value, "__dict__", {})
                for key in (k for k in each.__code__.co_names if k in attributes):
                    yield key, attributes[key]
                    yield from _list_items(key, attributes[key], keys)


def _list_items(name: str, value: Any, keys: set[str], depth: int = 3) -> Iterator[tuple[str, Any]]:
    """What lies in nested containers. Of a dict that has some of `keys`, only those."""
    if isinstance(value, dict):  # it may hold the kernel beside the reference
        value = {key: x for key, x in value.items() if key in keys} or value
    if isinstance(value, list | tuple | dict) and depth:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            label = f"{name}_{key}".replace(".", "_") if isinstance(key, str) else f"{name}{key}"
            yield label, item
            yield from _list_items(label, item, keys, depth - 1)
