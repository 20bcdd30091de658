"""Loops and branches."""

from collections.abc import Sequence

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Emitter,
    Value,
    control,
)
from opspec_lowering.emit.linalg.walker import Linalg, entry
from opspec_lowering.graph import Graph, TensorType
from opspec_lowering.ops.control import count_steps


@entry
def scan(
    body: Graph,
    state: Sequence[Value] | None,
    xs: Sequence[Value] | None,
    args: Sequence[Value] | None,
    reverse: bool,
    length: int | None,
    results: Sequence[TensorType],
) -> list[Value]:
    state, xs = state or (), xs or ()
    stacks, count = results[len(state) :], count_steps([x.type for x in xs], length)
    return control.loop(_make_region(body), state, xs, args or (), stacks, count, reverse)


@entry
def cond(
    condition: Value,
    then: Graph,
    otherwise: Graph,
    args: Sequence[Value] | None,
    results: Sequence[TensorType],
) -> list[Value]:
    regions = [_make_region(then), _make_region(otherwise)]
    return control.branch(builder.reshape(condition, ()), regions, args or (), results)


def _make_region(body: Graph) -> control.Region:
    def region(emitter: Emitter, arguments: Sequence[Value]) -> list[Value]:
        walker = Linalg(emitter)
        return [y.value for y in walker.inline(body, list(map(walker.wrap, arguments)))]

    return region
