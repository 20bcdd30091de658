"""Loops and branches over subgraphs. Their gradients are loops and branches too.

A subgraph reads nothing but its inputs, of which the op's `args` are the last.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opspec_lowering.graph import Graph, TensorType
from opspec_lowering.graph.attributes import (
    Body,
)
from opspec_lowering.graph.dtypes import (
    BOOL,
)
from opspec_lowering.graph.errors import counted, require
from opspec_lowering.ops.record import Gradients, need, primitive
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor, as_tuple
from opspec_lowering.ops.traits import Trait

Tensors = Sequence[Tensor]
_MOST_UNROLLED_STEPS = 64


@primitive(Trait.MOVE, Trait.PARTIAL)
def scan(
    body: Body,
    state: Sequence[Tensor] | None = None,
    xs: Sequence[Tensor] | None = None,
    args: Sequence[Tensor] | None = None,
    reverse: bool = False,
    length: int | None = None,
) -> TensorType | list[TensorType]:
    """A loop along the first axis of xs, or of `length` steps. Each step calls the definition
    `body(*state, *items, *args)`, which gives the next state and then any outputs. The results
    are the last state, then each output stacked in the order of xs."""
    state, xs, args = state or (), xs or (), args or ()
    count = count_steps([x.type for x in xs], length)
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
    types = [*(x.type for x in state), *stacks]
    return types if types[1:] else types[0]


def count_steps(xs: Sequence[TensorType], length: int | None) -> int:
    require(xs or length is not None, "needs xs or a length")
    for x in xs:
        require(x.rank, f"each of xs needs an axis to step along, got {x}")
    lengths = [x.shape[0] for x in xs] + ([] if length is None else [length])
    listed = " and ".join(str(int(n)) for n in dict.fromkeys(lengths))
    require(len(set(lengths)) == 1, f"xs and length must agree on the steps, got {listed}")
    require(lengths[0] >= 0, f"length must not be negative, got {listed}")
    return lengths[0]


@scan.def_formula
def _scan_formula(
    ops: Ops,
    body: Graph,
    state: Tensors | None,
    xs: Tensors | None,
    args: Tensors | None,
    reverse: bool,
    length: int | None,
) -> list[Tensor]:
    carried, count = list(state or ()), int(xs[0].shape[0] if xs else length or 0)
    need(0 < count <= _MOST_UNROLLED_STEPS, f"a loop of {count} steps, unrolled,")
    order, rows = -1 if reverse else 1, []
    for step in range(count)[::order]:
        made = ops.inline(body, [*carried, *(x[step] for x in xs or ()), *(args or ())])
        carried = made[: len(carried)]
        rows.append(made[len(carried) :])
    return [*carried, *(ops.stack(column) for column in zip(*rows[::order], strict=True))]


@scan.def_gradient()
def _scan_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    body: Graph,
    state: Tensors | None,
    xs: Tensors | None,
    args: Tensors | None,
    reverse: bool,
    length: int | None,
    is_active: Callable[[Tensor], bool],
) -> Gradients:
    """A second loop keeps each step's state. A third goes back over the steps, computes each one
    again, and carries the gradients of the state and the sums of those of `args`."""
    starts, sequences, others = state or (), xs or (), args or ()
    count = len(starts)
    floats = [n for n, x in enumerate(starts) if x.dtype.is_float]
    of_xs, of_args = _find_active(sequences, is_active), _find_active(others, is_active)

    def keeping(*given: Tensor) -> Tensors:
        return [*ops.inline(body, [*given, *others])[:count], *given[:count]]

    def backward(*given: Tensor) -> Tensors:
        carried, sums, before, items, dys = _split_runs(
            given, len(floats), len(of_args), count, len(sequences)
        )
        wanted = [*_take(before, floats), *_take(others, of_args), *_take(items, of_xs)]
        seeds = [*_put_back(carried, floats, count), *dys]
        found = _pull_back_body(ops, body, [*before, *items, *others], seeds, wanted)
        earlier, more, own = _split_runs(found, len(floats), len(of_args))
        return [*earlier, *(total + g for total, g in zip(sums, more, strict=True)), *own]

    kept = ops.scan(keeping, starts, sequences, None, reverse, length)[count:] if count else ()
    lasts, stacked = _split_runs(as_tuple(dz), count)
    totals = [*_take(lasts, floats), *(ops.full(x.type, 0) for x in _take(others, of_args))]
    made = ops.scan(backward, totals, [*kept, *sequences, *stacked], None, not reverse, length)
    firsts, sums, each = _split_runs(as_tuple(made), len(floats), len(of_args))
    return {
        "state": _put_back(firsts, floats, count),
        "xs": _put_back(each, of_xs, len(sequences)),
        "args": _put_back(sums, of_args, len(others)),
    }


@primitive(Trait.MOVE, Trait.PARTIAL)
def cond(
    condition: Tensor, then: Body, otherwise: Body, args: Sequence[Tensor] | None = None
) -> TensorType | list[TensorType]:
    """A branch: the definition `then(*args)` if the condition, one bool, holds, else
    `otherwise(*args)`. Both give the same types, and only one runs."""
    require(
        condition.dtype == BOOL and condition.size == 1,
        f"the condition must be one bool, got {condition}; `where` chooses by element",
    )
    given = [x.type for x in args or ()]
    first, second = (_result_types(each, given) for each in (then, otherwise))
    require(first == second, f"the branches must give the same types, got {first} and {second}")
    return first if first[1:] else first[0]


@cond.def_formula
def _cond_formula(
    ops: Ops, condition: Tensor, then: Graph, otherwise: Graph, args: Tensors | None
) -> list[Tensor]:
    holds = ops.reshape(condition, [])
    pairs = zip(ops.inline(then, args or ()), ops.inline(otherwise, args or ()), strict=True)
    return [ops.where(holds, *pair) for pair in pairs]


@cond.def_gradient()
def _cond_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    condition: Tensor,
    then: Graph,
    otherwise: Graph,
    args: Tensors,
    is_active: Callable[[Tensor], bool],
) -> Gradients:
    places = _find_active(args, is_active)
    sides = (
        partial(_pull_back_body, ops, body, args, as_tuple(dz), _take(args, places))
        for body in (then, otherwise)
    )
    return {"args": _put_back(as_tuple(ops.cond(condition, *sides)), places, len(args))}


def _result_types(body: Graph, given: list[TensorType]) -> list[TensorType]:
    taken = [ref.type for ref in body.inputs]
    require(taken == given, f"the body takes {taken}, got {given}")
    return [ref.type for ref in body.outputs.values()]


def _pull_back_body(
    ops: BackwardOps, body: Graph, arguments: Tensors, dys: Tensors, wanted: Tensors
) -> Tensors:
    found = ops.vjp(partial(ops.inline, body, arguments), dys, wanted)
    return [ops.full(x.type, 0) if g is None else g for x, g in zip(wanted, found, strict=True)]


def _find_active(tensors: Tensors, is_active: Callable[[Tensor], bool]) -> list[int]:
    return [n for n, x in enumerate(tensors) if is_active(x)]


def _take(tensors: Tensors, places: Sequence[int]) -> list[Tensor]:
    return [tensors[n] for n in places]


def _put_back(gradients: Tensors, places: Sequence[int], count: int) -> list[Any]:
    found = dict(zip(places, gradients, strict=True))
    return [found.get(n) for n in range(count)]


def _split_runs(items: Tensors, *counts: int) -> list[Tensors]:
    """Runs of these lengths, and then the rest."""
    ends = [sum(counts[:n]) for n in range(len(counts) + 1)]
    return [items[start:stop] for start, stop in zip(ends, [*ends[1:], None], strict=True)]
