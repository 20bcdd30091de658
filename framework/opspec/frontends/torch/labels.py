"""What the user calls each of a function's arguments and results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opspec.frontends.traced import name_arguments


def label_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """One for each leaf of `(args, kwargs)`, such as `x` or `cache[0]`."""
    while isinstance(function, torch.nn.Module):
        function = getattr(function, "_orig_mod", function.forward)
    labelled = name_arguments(function, args, kwargs)
    return [name + path for name, value in labelled for path in list_paths(value)]


def list_paths(value: Any) -> list[str]:
    """The way to each leaf, such as `[0]['logits']`."""
    try:
        return [pytree.keystr(path) for path, _ in pytree.tree_flatten_with_path(value)[0]]
    except ValueError:  # a container that was registered without its keys
        return [f"[{n}]" for n in range(len(pytree.tree_leaves(value)))]
