"""Padding."""

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Reader,
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints, Pairs
from opspec_lowering.graph.extents import is_always, larger
from opspec_lowering.ops.padding import list_sides


@entry
def pad(
    x: Value, padding: Pairs, mode: str, value: float, axes: Ints | None, result: TensorType
) -> Value:
    sides = list_sides(padding, axes, x.rank)
    added = [(larger(before, 0), larger(after, 0)) for before, after in sides]
    cut = [(larger(-before, 0), larger(-after, 0)) for before, after in sides]
    sizes = [extent - sum(both) for extent, both in zip(x.shape, cut, strict=True)]
    kept = builder.extract_slice(x, [before for before, _ in cut], sizes)
    if mode == "constant":
        return builder.pad(kept, added, value)

    def copy(at: list[Scalar], source: Reader, *befores: Scalar) -> Scalar:
        along = zip(at, befores, source.shape, added, strict=True)
        return source[
            [
                i if is_always(sum(both), 0) else _copied_index(i - before, extent, mode)
                for i, before, extent, both in along
            ]
        ]

    return builder.generate(result, copy, kept, extents=[before for before, _ in added])


def _copied_index(i: Scalar, extent: Scalar, mode: str) -> Scalar:
    """The index inside the axis that any index, inside or not, copies."""
    if mode == "edge":
        return builder.minimum(builder.maximum(i, 0), extent - 1)
    if mode == "wrap":
        rest = i.remainder(extent)
        return builder.select(rest < 0, rest + extent, rest)
    period = builder.maximum(2 * extent - 2, 1)
    rest = builder.maximum(i, -i).remainder(period)
    return builder.minimum(rest, period - rest)
