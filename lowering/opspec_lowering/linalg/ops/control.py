"""Loops and branches over subgraphs.

A subgraph reads nothing but its inputs, of which the op's `args` are the last.
"""

from collections.abc import Sequence

from opspec_lowering.graph import Graph, TensorType
from opspec_lowering.graph.attributes import Body
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import counted, require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Emitter, Tensor, control
from opspec_lowering.linalg.nodes import emit_nodes
from opspec_lowering.linalg.registry import op


@op
def scan(
    body: Body,
    state: Sequence[Tensor] | None = None,
    xs: Sequence[Tensor] | None = None,
    args: Sequence[Tensor] | None = None,
    reverse: bool = False,
    length: int | None = None,
) -> Tensor | Sequence[Tensor]:
    """A loop along the first axis of xs, or of `length` steps. Each step calls the definition
    `body(*state, *items, *args)`, which gives the next state and then any outputs. The results
    are the last state, then each output stacked in the order of xs."""
    state, xs, args = state or (), xs or (), args or ()
    count = steps([x.type for x in xs], length)
    items = [TensorType(x.dtype, x.shape[1:]) for x in xs]
    made = _result_types(body, [*(x.type for x in state), *items, *(x.type for x in args)])
    require(
        len(made) >= len(state),
        f"the body must give the {len(state)} tensors of the next state first, "
        f"but it gives {counted(len(made), 'tensor')}",
    )
    for position, (x, type_) in enumerate(zip(state, made, strict=False)):
        require(
            x.type == type_,
            f"the state must keep its type, but state[{position}] is {x} before a step "
            f"and {type_} after it",
        )
    stacks = [TensorType(type_.dtype, (count, *type_.shape)) for type_ in made[len(state) :]]
    return _listed(control.loop(_region(body), state, xs, args, stacks, count, reverse))


def steps(xs: Sequence[TensorType], length: int | None) -> int:
    require(xs or length is not None, "needs xs or a length")
    for x in xs:
        require(x.rank, f"each of xs needs an axis to step along, got {x}")
    lengths = [x.shape[0] for x in xs] + ([] if length is None else [length])
    listed = " and ".join(str(int(n)) for n in dict.fromkeys(lengths))
    require(len(set(lengths)) == 1, f"xs and length must agree on the steps, got {listed}")
    require(lengths[0] >= 0, f"length must not be negative, got {listed}")
    return lengths[0]


@op
def cond(
    condition: Tensor, then: Body, otherwise: Body, args: Sequence[Tensor] | None = None
) -> Tensor | Sequence[Tensor]:
    """A branch: the definition `then(*args)` if the condition, one bool, holds, else
    `otherwise(*args)`. Both give the same types, and only one runs."""
    args = args or ()
    require(
        condition.dtype == BOOL and condition.type.size == 1,
        f"the condition must be one bool, got {condition}; `where` chooses by element",
    )
    first, second = (_result_types(each, [x.type for x in args]) for each in (then, otherwise))
    require(first == second, f"the branches must give the same types, got {first} and {second}")
    regions = [_region(then), _region(otherwise)]
    return _listed(control.branch(builder.reshape(condition, ()), regions, args, first))


def _result_types(body: Graph, given: list[TensorType]) -> list[TensorType]:
    taken = [ref.type for ref in body.inputs]
    require(taken == given, f"the body takes {taken}, got {given}")
    return [ref.type for ref in body.outputs.values()]


def _region(body: Graph) -> control.Region:
    def region(emitter: Emitter, arguments: Sequence[Tensor]) -> list[Tensor]:
        names = (ref.name for ref in body.inputs)
        return emit_nodes(body, dict(zip(names, arguments, strict=True)), emitter)

    return region


def _listed(results: list[Tensor]) -> Tensor | Sequence[Tensor]:
    return results if results[1:] else results[0]
