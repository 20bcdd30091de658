"""Goals that tell a mask from a finite penalty."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opspec.verdict.datasets.goals.goal import Goal
from opspec.verdict.semantics.protocol import Operand, Visit
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F16

# From about the largest f16 on, which is what libraries use, a penalty counts as a mask.
MASK = 6e4
# Just over the penalties that kernels use. An f16 product often has room only for the second.
_PENALTIES = (1.1e4, 1.1e3)
_NEVER_OUTWEIGHED = "masked no value so large that a finite penalty would let it through"


def stress_mask(x: Operand, hidden: Array) -> Iterator[Goal]:
    """A penalty that is taken off shows in a row where a masked element is far above the others.

    One that is put in an element's place shows where the others are all below it.
    """
    penalties = _PENALTIES if x.dtype == F16 else _PENALTIES[:1]
    values, hidden = np.broadcast_arrays(*np.atleast_1d(x.value, hidden))
    for axis in reversed(range(values.ndim)) if x.origins else ():
        if not (rows := hidden.any(axis) & ~hidden.all(axis)).any():
            continue  # the mask does not vary along it
        behind, seen = (values.max(axis, where=m, initial=-np.inf) for m in (hidden, ~hidden))
        for label, margins in (("taken off", behind - seen), ("put in", -seen)):
            margin = np.max(margins, where=rows & np.isfinite(margins), initial=0)
            for penalty in penalties:
                name, is_met = f"{penalty:g} {label}", margin > penalty
                goal = Goal("penalty", name, is_met, x.origins, is_overdone=margin > MASK)
                is_least = label == "taken off" and penalty == penalties[-1]
                yield replace(goal, warning=_NEVER_OUTWEIGHED) if is_least else goal
        return


def find_hidden_keys(visit: Visit, head: tuple[int, ...], rows: Array) -> Array:
    """The keys that these queries of one of an attention's heads may not see."""
    given, (_, k, _, *others) = visit.attributes, visit.operands
    first = (
        pick_head(others.pop().value[..., None, None], visit, head) if given.get("offset") else 0
    )
    distance = np.asarray(first, np.int64) + rows[:, None] - np.arange(k.value.shape[-2])
    hidden = np.abs(distance) >= (given.get("window") or np.inf)
    if given.get("causal"):
        hidden |= distance < 0
    for mask in others:
        own = pick_head(np.atleast_2d(mask.value), visit, head)
        own = own[rows % len(own)]
        hidden |= own <= -MASK if mask.dtype.is_float else ~own.astype(bool)
    return np.asarray(hidden)


def pick_head(x: Array, visit: Visit, head: tuple[int, ...]) -> Array:
    """The matrix of an attention's operand that goes into this one of its result."""
    axes = zip(x.shape[-3::-1], visit.result.value.shape[-3::-1], head[::-1], strict=False)
    return np.asarray(x[tuple(index * own // whole for own, whole, index in axes)[::-1]])
