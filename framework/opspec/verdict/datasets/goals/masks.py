"""Goals that tell a mask from a finite penalty."""

from collections.abc import Iterator

import numpy as np

from opspec.verdict.datasets.goals.goal import Goal
from opspec.verdict.semantics.protocol import Visit
from opspec_lowering.graph import Array

# Kernels take 1e3 or 1e4 off a logit in place of masking it. From about the largest f16 on, which
# is what libraries take off, such a penalty counts as a mask.
_PENALTY, MASK = 1.1e4, 6e4


def stress_mask(x: Array, hidden: Array, origins: frozenset[str]) -> Iterator[Goal]:
    """In some row, a masked element is so far above the others that a finite penalty shows."""
    x, hidden = np.broadcast_arrays(*np.atleast_1d(x, hidden))
    rows = hidden.any(-1) & ~hidden.all(-1)
    if origins and rows.any():
        behind, seen = (x.max(-1, where=part, initial=-np.inf) for part in (hidden, ~hidden))
        yield Goal("penalty", "", (rows & (behind - seen > _PENALTY)).any(), origins)


def find_hidden_keys(visit: Visit, rows: Array, keys: int) -> Array:
    """The keys that these queries of an attention's first head may not see."""
    given, others = visit.attributes, list(visit.operands[3:])
    first = others.pop().value.flat[0] if given.get("offset") else 0
    distance = int(first) + rows[:, None] - np.arange(keys)
    hidden = np.abs(distance) >= (given.get("window") or np.inf)
    if given.get("causal"):
        hidden |= distance < 0
    for mask in others:
        head = np.atleast_2d(mask.value[(0,) * (mask.value.ndim - 2)])
        head = head[rows % len(head)]
        hidden |= head <= -MASK if mask.dtype.is_float else ~head.astype(bool)
    return np.asarray(hidden)
