"""Loops and branches, as a trace of Python's would have them."""

from collections.abc import Sequence
from typing import Any

from opspec_lowering.graph import Graph
from opspec_lowering.translation.translator import FORMULAS as formula
from opspec_lowering.translation.translator import Translator, Value, need

T = Translator[Any]
Values = Sequence[Value] | None
_MOST_STEPS = 64


def _called(t: T, body: Graph, arguments: Sequence[Value]) -> list[Value]:
    return t.inlined(body, {ref.name: x for ref, x in zip(body.inputs, arguments, strict=True)})


@formula
def scan(
    t: T, body: Graph, state: Values, xs: Values, args: Values, reverse: bool, length: int | None
) -> list[Value]:
    carried, count = list(state or ()), int(xs[0].shape[0] if xs else length or 0)
    need(0 < count <= _MOST_STEPS, f"a loop of {count} steps, unrolled,")
    order, rows = -1 if reverse else 1, []
    for step in range(count)[::order]:
        made = _called(t, body, [*carried, *(x[step] for x in xs or ()), *(args or ())])
        carried = made[: len(carried)]
        rows.append(made[len(carried) :])
    return [*carried, *(t.stack(column) for column in zip(*rows[::order], strict=True))]


@formula
def cond(t: T, condition: Value, then: Graph, otherwise: Graph, args: Values) -> list[Value]:
    holds = t.reshape(condition, [])
    pairs = zip(_called(t, then, args or ()), _called(t, otherwise, args or ()), strict=True)
    return [t.where(holds, *pair) for pair in pairs]
