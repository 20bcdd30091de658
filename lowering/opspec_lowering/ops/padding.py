"""Padding."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    Ints,
    Kind,
    Pairs,
    shown,
)
from opspec_lowering.graph.dtypes import (
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    larger,
)
from opspec_lowering.ops.indexing import add_back_to_sources
from opspec_lowering.ops.record import Gradients, primitive
from opspec_lowering.ops.rules import (
    normalize_axes,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait

# A number that becomes an element. Unlike a float attribute, it keeps every bit of an i64.
Element = Annotated[
    float, Kind("a number", lambda value: value if isinstance(value, int | float) else None)
]


@primitive(Trait.REARRANGEMENT)
def pad(
    x: Tensor,
    padding: Pairs,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: Element = 0,
    axes: Ints | None = None,
) -> TensorType:
    """Adds elements around x, with NumPy's modes. A negative amount crops first.

    `padding` holds, for each of the axes (all by default), `[before, after]` or one number for
    both sides. A single item stands for every axis. `value` is what `constant` adds.
    """
    count = len(normalize_axes(axes, x.rank))
    require(
        len(padding) in (1, count),
        f"padding needs one item, or one for each of {count} axes, got {shown(padding)}",
    )
    require_element("value", value, x.dtype)
    sides, shape = list_sides(padding, axes, x.rank), []
    for axis, (extent, pair) in enumerate(zip(x.shape, sides, strict=True)):
        size = extent - sum(larger(-n, 0) for n in pair)
        added = [larger(n, 0) for n in pair]
        require(size >= 0, f"padding {shown(pair)} crops more than axis {axis} of {x}")
        require(
            size or mode == "constant" or not any(added),
            f"{mode} padding needs an element to copy, and axis {axis} of {x} is left with none",
        )
        shape.append(size + added[0] + added[1])
    return TensorType(x.dtype, tuple(shape))


@pad.def_formula
def _pad_formula(ops: Ops, x: Tensor, padding: Pairs, mode: str, value: float, axes: Any) -> Tensor:
    x, sides = crop(x, padding, axes)
    for axis, pair in enumerate(sides):
        if any(pair) and mode == "constant":
            shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in pair)
            before, after = (ops.full(TensorType(x.dtype, shape), value) for shape in shapes)
            x = ops.concat([each for each in (before, x, after) if each.shape[axis]], axis)
        elif any(pair):
            places = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[call-overload]
            x = ops.gather(x, ops.constant(places), axis)
    return x


@pad.def_gradient()
def _pad_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    x: Tensor,
    padding: Sequence[tuple[int, int]],
    mode: str,
    value: float,
    axes: Sequence[int] | None,
) -> Gradients:
    if mode == "constant":
        return {"x": ops.pad(dz, [[-before, -after] for before, after in padding], axes=axes)}
    return {
        "x": add_back_to_sources(ops, dz, x, lambda ids: ops.pad(ids, padding, mode, axes=axes))
    }


def list_sides(padding: Pairs, axes: Sequence[int] | None, rank: int) -> list[tuple[int, int]]:
    """The amounts before and after every axis."""
    given = dict(zip(normalize_axes(axes, rank), padding * rank, strict=False))
    return [given.get(axis, (0, 0)) for axis in range(rank)]


def crop(x: Tensor, padding: Pairs, axes: Sequence[int] | None) -> tuple[Tensor, list[Any]]:
    """x less its negative padding, and what is left to add before and after each axis."""
    sides = list_sides(padding, axes, x.rank)
    if any(min(pair) < 0 for pair in sides):
        x = x[[slice(-a if a < 0 else None, b if b < 0 else None) for a, b in sides]]
    return x, [(max(a, 0), max(b, 0)) for a, b in sides]


def require_element(name: str, value: float, dtype: DType) -> None:
    if not dtype.is_float:
        fits = dtype.lowest <= value <= dtype.highest and value == int(value)
    elif math.isfinite(value):  # the largest value, written with few digits, may be just above it
        fits = abs(value) <= dtype.highest * (1 + dtype.epsilon / 4)
    else:
        fits = math.isnan(value) or dtype.has_infinity
    require(fits, f"{name} must be a value of {dtype}, got {shown(value)}")
