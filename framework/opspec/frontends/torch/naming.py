"""Names for a function's tensors: labels for the user, and names that a spec can hold."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opspec.language.expressions import LITERALS
from opspec_lowering.graph.dtypes import dtype_named


def label_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """One for each leaf of `(args, kwargs)`, such as `x` or `cache[0]`."""
    while isinstance(function, torch.nn.Module):
        function = getattr(function, "_orig_mod", function.forward)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # PyTorch's own functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"args[{n}]" for n in range(len(names), len(args))]
    labelled = [*zip(names, args, strict=False), *kwargs.items()]
    return [name + path for name, value in labelled for path in list_paths(value)]


def list_paths(value: Any) -> list[str]:
    """The way to each leaf, such as `[0]['logits']`."""
    try:
        return [pytree.keystr(path) for path, _ in pytree.tree_flatten_with_path(value)[0]]
    except ValueError:  # a container that was registered without its keys
        return [f"[{n}]" for n in range(len(pytree.tree_leaves(value)))]


class Names:
    """Gives each label a name of its own."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def add(self, label: str) -> str:
        # With no two underscores in a row, it is none of the names that the builder makes up.
        stem = "_".join(re.findall("[A-Za-z0-9]+", label)) or "x"
        stem = f"layer_{stem}" if stem[0].isdigit() else stem
        is_reserved = keyword.iskeyword(stem) or stem.lower() in LITERALS or dtype_named(stem)
        name, count = f"{stem}_" if is_reserved else stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name
