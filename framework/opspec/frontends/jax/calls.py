"""A call of a JAX function as one from a list of arrays to a list of arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_array(x: Any) -> bool:
    """A random key is none: it keeps its value, as a Python number does."""
    is_numbers = isinstance(x, jax.Array | np.ndarray | np.generic)
    return is_numbers and not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def list_paths(value: Any) -> list[str]:
    """The way to each leaf, such as `[0]['logits']`."""
    return [jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_leaves_with_path(value)]


def label_results(result: Any) -> dict[str, Any]:
    """A Python number becomes an array, as it does under `jit`."""
    leaves = zip(list_paths(result), jax.tree_util.tree_leaves(result), strict=True)
    return {f"out{path}": jnp.asarray(y) if isinstance(y, int | float) else y for path, y in leaves}


class FlatCall:
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._leaves, self._tree = jax.tree_util.tree_flatten((tuple(args), dict(kwargs)))
        # By place among the leaves.
        self.arrays = {n: jnp.asarray(x) for n, x in enumerate(self._leaves) if is_array(x)}

    def apply(
        self,
        function: Callable[..., Any],
        arrays: Sequence[Any],
        cotangents: Sequence[Any],
        select: Callable[[Any], list[Any]],
    ) -> list[Any]:
        """The arrays that `select` finds in the result. With a cotangent for each float among
        those, the gradient of each float argument follows."""
        given = dict(zip(self.arrays, arrays, strict=True))
        floats = {n: x for n, x in given.items() if is_float(x)}

        def forward(floats: dict[int, Any]) -> list[Any]:
            leaves = {**dict(enumerate(self._leaves)), **given, **floats}
            args, kwargs = jax.tree_util.tree_unflatten(self._tree, leaves.values())
            return select(function(*args, **kwargs))

        if not cotangents:
            return forward(floats)
        results, pull_back = jax.vjp(forward, floats)
        dys = iter(cotangents)
        seeds = [
            next(dys) if is_float(y) else np.zeros(y.shape, jax.dtypes.float0) for y in results
        ]
        return [*results, *pull_back(seeds)[0].values()]
