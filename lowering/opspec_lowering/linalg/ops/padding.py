"""Padding."""

import math
from typing import Annotated, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints, Kind, Pairs, shown
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_always, larger
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Reader, Scalar, Tensor
from opspec_lowering.linalg.ops.rules import axes_of
from opspec_lowering.linalg.registry import op

# A number that becomes an element. Unlike a float attribute, it keeps every bit of an i64.
Element = Annotated[
    float, Kind("a number", lambda value: value if isinstance(value, int | float) else None)
]


@op
def pad(
    x: Tensor,
    padding: Pairs,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: Element = 0,
    axes: Ints | None = None,
) -> Tensor:
    """Adds elements around x, with NumPy's modes. A negative amount crops first.

    `padding` holds, for each of the axes (all by default), `[before, after]` or one number for
    both sides. A single item stands for every axis. `value` is what `constant` adds.
    """
    chosen = axes_of(axes, x.rank)
    require(
        len(padding) in (1, len(chosen)),
        f"padding needs one item, or one for each of {len(chosen)} axes, got {shown(padding)}",
    )
    require_element("value", value, x.dtype)
    given = dict(zip(chosen, padding * len(chosen), strict=False))
    sides = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    added = [(larger(before, 0), larger(after, 0)) for before, after in sides]
    cut = [(larger(-before, 0), larger(-after, 0)) for before, after in sides]
    sizes = [extent - sum(both) for extent, both in zip(x.shape, cut, strict=True)]
    for axis, size in enumerate(sizes):
        require(size >= 0, f"padding {shown(sides[axis])} crops more than axis {axis} of {x}")
        require(
            size or mode == "constant" or not any(added[axis]),
            f"{mode} padding needs an element to copy, and axis {axis} of {x} is left with none",
        )
    kept = builder.extract_slice(x, [before for before, _ in cut], sizes)
    if mode == "constant":
        return builder.pad(kept, added, value)

    def copied(at: list[Scalar], source: Reader, *befores: Scalar) -> Scalar:
        along = zip(at, befores, source.shape, added, strict=True)
        return source[
            [
                i if is_always(sum(both), 0) else _copied_index(i - before, extent, mode)
                for i, before, extent, both in along
            ]
        ]

    shape = tuple(size + sum(both) for size, both in zip(sizes, added, strict=True))
    befores = [before for before, _ in added]
    return builder.generate(TensorType(x.dtype, shape), copied, kept, extents=befores)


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


def require_element(name: str, value: float, dtype: DType) -> None:
    if not dtype.is_float:
        fits = dtype.lowest <= value <= dtype.highest and value == int(value)
    elif math.isfinite(value):  # the largest value, written with few digits, may be just above it
        fits = abs(value) <= dtype.highest * (1 + dtype.epsilon / 4)
    else:
        fits = math.isnan(value) or dtype.has_infinity
    require(fits, f"{name} must be a value of {dtype}, got {shown(value)}")
