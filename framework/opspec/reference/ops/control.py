"""What is left of loops and branches once they are written out: see `loops.py`."""

import dataclasses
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
    outer: Sequence[Bounded] = (),
    loop: str = "",
    outputs: Sequence[Bounded] = (),
    type: TensorType | None = None,
) -> Bounded:
    """Passes on a loop's state, or stacks the steps of one of its outputs.

    With `loop`, the state's roundings become one source, apart from those that it shares with the
    loop's `outer` operands.
    """
    if state is None:
        assert type
        return _stack_steps(outputs, type)
    if not loop or state.error is None:
        return state
    shared = frozenset().union(*(x.error.sources for x in outer if x.error))
    sources = (state.error.sources & shared) | {loop}
    return dataclasses.replace(state, error=dataclasses.replace(state.error, sources=sources))


def _stack_steps(steps: Sequence[Bounded], type_: TensorType) -> Bounded:
    if not steps:
        return Bounded(np.zeros(type_.shape), type_.dtype)
    # One step's error is handed on to the next, so a sum over the steps cannot average it away.
    return move_elements(lambda *arrays: np.stack(arrays), *steps, repeats=len(steps) > 1)


@reference
def cond(condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    return where(move_elements(lambda c: c.reshape(()), condition), a, b)
