"""Finds the reference's outputs in what a kernel returned."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opspec.frontends.traced import Output, Traced
from opspec.harness.calls import WrongReturn, require_plain_tensor


def name_results(traced: Traced, result: Any) -> dict[str, Any]:
    """Its tensors, by the graph's names. Raises WrongReturn if it has another structure."""
    named = {}
    leaves = list(_flatten_like(traced.result_tree, result, "out"))
    for expected, (path, leaf) in zip(traced.results, leaves, strict=True):
        is_tensor = isinstance(leaf, torch.Tensor)
        if not isinstance(expected, Output):
            if is_tensor or not isinstance(leaf, type(expected)) or leaf != expected:
                raise _differ(path, _describe(leaf), repr(expected))
            continue
        if not is_tensor:
            raise _differ(path, _describe(leaf), "a tensor")
        require_plain_tensor(path, leaf)
        if str(leaf.device) != expected.device:
            raise _differ(path, f"a tensor on {leaf.device}", f"one on {expected.device}")
        named[expected.name] = leaf
    return named


def _flatten_like(tree: Any, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """As for `torch.testing.assert_close`, any sequence does for another, and so do mappings."""
    if tree.is_leaf():
        yield path, value
        return
    keys: Any = range(tree.num_children)
    if not isinstance(tree.type, type) or issubclass(tree.type, tuple | list):  # or a namedtuple
        if not isinstance(value, tuple | list) or len(value) != len(keys):
            raise _differ(path, _describe(value), f"a sequence of {len(keys)}")
        children = list(value)
    elif issubclass(tree.type, Mapping) and tree.type.__name__ != "defaultdict":
        keys = tree.context
        if not isinstance(value, Mapping) or set(value) != set(keys):
            raise _differ(path, _describe(value), f"a mapping of {list(keys)}")
        children = [value[key] for key in keys]
    else:
        children, own = pytree.tree_flatten(value, is_leaf=lambda each: each is not value)
        if (own.type, own.context, len(children)) != (tree.type, tree.context, len(keys)):
            raise _differ(path, _describe(value), f"a {tree.type.__name__}")
    for place, (key, child) in enumerate(zip(keys, children, strict=True)):
        yield from _flatten_like(tree.child(place), child, f"{path}[{key!r}]")


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping of {list(value)}"
    if isinstance(value, tuple | list):
        return f"a sequence of {len(value)}"
    is_plain = isinstance(value, int | float | str | None)
    return f"{value!r:.60}" if is_plain else f"a {type(value).__name__}"


def _differ(path: str, got: str, expected: str) -> WrongReturn:
    return WrongReturn(f"returned {got} as {path}, where the reference returns {expected}")
