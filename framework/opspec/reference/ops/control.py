"""What is left of loops and branches once they are written out: see `loops.py`."""

from collections.abc import Sequence

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.ops.logic import where
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec_lowering.graph import TensorType


@reference
def scan(
    state: Bounded | None = None,
    outputs: Sequence[Bounded] = (),
    type: TensorType | None = None,
) -> Bounded:
    """Passes on a loop's state, or stacks the steps of one of its outputs."""
    if state is None:
        assert type
        return _stack_steps(outputs, type)
    return state


def _stack_steps(steps: Sequence[Bounded], type_: TensorType) -> Bounded:
    if not steps:
        return Bounded(np.zeros(type_.shape), type_.dtype)
    # One step's error is handed on to the next, so a sum over the steps cannot average it away.
    return move_elements(lambda *arrays: np.stack(arrays), *steps, repeats=len(steps) > 1)


@reference
def cond(condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    return where(move_elements(lambda c: c.reshape(()), condition), a, b)
