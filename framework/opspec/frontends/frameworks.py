"""Tells which framework a function is written in, without importing any."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from opspec.backends.emitting import require_extra


def find_framework(
    user: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None
) -> Literal["torch", "jax"]:
    """By the arguments. JAX takes NumPy's arrays too. Raises MissingExtra, which names `user`."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    leaves = [function, *jax.tree_util.tree_leaves((args, kwargs))] if jax else []
    is_torch = torch and any(isinstance(x, torch.Tensor | torch.nn.Module) for x in leaves)
    if jax and not is_torch and any(isinstance(x, jax.Array | np.ndarray) for x in leaves):
        return "jax"
    require_extra("torch", user, "torch")
    return "torch"
