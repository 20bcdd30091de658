"""Resizing. Its coordinates are exact fractions, and a kernel may compute them in f32."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from opspec.reference.bounded import Bounded, abs_or_zero, make_error, upcast, with_radius
from opspec.reference.ops.arithmetic import multiply
from opspec.reference.ops.padding import make_element
from opspec.reference.precision import get_precision, get_step_roundoff
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum, compute_sum
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import F32, DType

HALF = Fraction(1, 2)
_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
}


@reference
def resize(
    x: Bounded,
    scales: tuple[float, ...] | None,
    sizes: Shape | None,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: bool,
    antialias: bool,
    axes: Shape | None,
    roi: tuple[float, ...] | None,
    extrapolation_value: float,
) -> Bounded:
    chosen = range(x.rank) if axes is None else [axis % x.rank for axis in axes]
    y, outside = x, np.zeros((), bool)
    for n, axis in enumerate(chosen):
        extent, size = int(x.shape[axis]), int(sizes[n % len(sizes)]) if sizes else 0
        scale = _to_fraction(scales[n % len(scales)]) if scales else Fraction(size, extent or 1)
        size = size if sizes else math.floor(extent * scale)
        ends = [_to_fraction(end) for end in (roi or ())[n :: len(chosen)]]
        at = [
            _compute_coordinate(i, extent, size, scale, ends, coordinate_transformation_mode)
            for i in range(size)
        ]
        whole = all(each.denominator == 1 and 0 <= each < extent for each in at)
        widening = min(scale, Fraction(1)) if antialias else Fraction(1)
        if mode == "nearest" or not size:
            y = _resize_nearest(y, axis, at, _ROUNDINGS[nearest_mode])
        elif whole and widening == 1:
            y = _take_clamped(y, np.array(at, int), axis)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            mixture = _make_filter(at, extent, widening, cubic, exclude_outside, x.dtype.working)
            slip = (
                _bound_coordinate_shift(y, axis, at, mixture[0])
                * float(widening)
                * (1 if cubic is None else 2)
            )
            y = with_radius(_apply_filter(upcast(y), axis, *mixture), slip)
        if roi:
            beyond = np.array([not 0 <= each <= extent - 1 for each in at], bool)
            outside = outside | beyond.reshape(size, *[1] * (x.rank - axis - 1))
    filler = make_element(extrapolation_value, x.dtype)
    return move_elements(lambda a, b: np.where(outside, b, a), cast_sum(y, x.dtype), filler)


def _to_fraction(number: float) -> Fraction:
    return Fraction(number).limit_denominator(10_000)


def _compute_coordinate(
    i: int, extent: int, size: int, scale: Fraction, ends: list[Fraction], transform: str
) -> Fraction:
    centred = (i + HALF) / scale - HALF
    match transform:
        case "half_pixel_symmetric":
            return centred + (extent - size / scale) / 2
        case "pytorch_half_pixel":
            return centred if size > 1 else Fraction(0)
        case "align_corners":
            return Fraction(i * (extent - 1), max(size - 1, 1))
        case "asymmetric":
            return i / scale
        case "tf_half_pixel_for_nn":
            return centred + HALF
        case "tf_crop_and_resize":
            share = Fraction(i, size - 1) if size > 1 else HALF
            return (ends[0] + share * (ends[1] - ends[0])) * (extent - 1)
    return centred


def _take_clamped(x: Bounded, indices: Array, axis: int) -> Bounded:
    inside = np.clip(indices, 0, x.shape[axis] - 1)
    return move_elements(
        lambda a: a.take(inside, axis), x, repeats=np.unique(inside).size < inside.size
    )


def _bound_coordinate_errors(at: list[Fraction]) -> Array:
    """Bounds each coordinate's error in f32: the step's rounding, a product's and a sum's."""
    exact = all(each.denominator.bit_count() == 1 and each.denominator <= 256 for each in at)
    sizes = np.abs(np.array(at, np.float64)) + 1
    return np.asarray(sizes * (0 if exact else 3 * get_precision(F32).unit_roundoff))


def _resize_nearest(
    x: Bounded, axis: int, at: list[Fraction], rounding: Callable[[Fraction], int]
) -> Bounded:
    """Takes the nearest elements. A coordinate on an edge may fall to either side of it in f32."""
    places = np.array([rounding(each) for each in at], int)
    y, gap = _take_clamped(x, places, axis), np.zeros(())
    others = _list_f32_coordinates(at) if len(at) > 1 else []
    for other in {tuple(rounding(Fraction(each)) for each in way) for way in others}:
        if (places != other).any():
            there = _take_clamped(x, np.array(other), axis)
            apart = np.where(there.value == y.value, 0, np.abs(there.value * 1.0 - y.value))
            gap = np.maximum(gap, np.where(np.isnan(apart), np.inf, apart))
    return with_radius(y, gap) if gap.any() else y


def _list_f32_coordinates(at: list[Fraction]) -> list[list[float]]:
    """Lists the coordinates as kernels compute them.

    They use the step or its reciprocal, and count from a corner or a centre.
    """
    step, ways = at[1] - at[0], []
    for offset in (Fraction(0), HALF) if step else ():
        start = np.float32(at[0] - offset * step)
        indices = np.arange(len(at), dtype=np.float32) + np.float32(offset)
        if at[0] - offset * step in (0, -offset):
            ways += [indices * np.float32(step) + start, indices / np.float32(1 / step) + start]
    return [way.tolist() for way in ways]


def _bound_coordinate_shift(x: Bounded, axis: int, at: list[Fraction], taps: Array) -> Array:
    """Bounds what a coordinate's error moves a result by, from the range of elements near it."""
    errors = _bound_coordinate_errors(at).reshape(-1, *[1] * (x.rank - axis - 1))
    if not errors.any():
        return np.zeros(())
    near = np.clip(np.column_stack([taps[:, 0] - 1, taps]), 0, x.shape[axis] - 1)
    return abs_or_zero(np.ptp(x.value.take(near, axis), axis + 1)) * errors


def _make_filter(
    at: list[Fraction],
    extent: int,
    widening: Fraction,
    cubic: float | None,
    exclude_outside: bool,
    dtype: DType,
) -> tuple[Array, Array, Bounded]:
    """Gives the indices around each result, which of them it mixes, and their weights."""
    support = 1 if cubic is None else 2
    reach = math.ceil(support / widening)
    taps = np.add.outer([math.floor(each) for each in at], np.arange(1 - reach, reach + 1))
    t: Any = np.abs(taps.astype(object) - np.array(at, object)[:, None]) * widening
    used = (t < support) & (t != 1) & ((taps >= 0) & (taps < extent) | (not exclude_outside))
    if cubic is None:
        exact, roundings = 1 - t, 8.0
    else:
        a = Fraction(cubic)
        near, far = (a + 2) * t**3 - (a + 3) * t**2 + 1, a * (t**3 - 5 * t**2 + 8 * t - 4)
        exact, roundings = np.where(t < 1, near, far), 16 * (1 + abs(cubic))
    weights = np.where(used, exact, 0).astype(np.float64)
    # A device finds each weight from a quotient and a polynomial, so to within some roundoffs of 1.
    unit = get_precision(dtype).unit_roundoff
    radius = used * max(roundings * unit, get_step_roundoff(dtype))
    if exclude_outside or reach > support:
        total = weights.sum(1, keepdims=True)
        slack = radius.sum(1, keepdims=True) + (2 * reach + 4) * unit * np.abs(weights).sum(
            1, keepdims=True
        )
        weights = np.where(used, weights / total, 0)
        radius = np.where(used, (radius + np.abs(weights) * slack) / np.abs(total), 0)
    return taps, used, Bounded(weights, dtype, make_error(radius))


def _apply_filter(x: Bounded, axis: int, taps: Array, used: Array, weights: Bounded) -> Bounded:
    shape = (*taps.shape, *[1] * (x.rank - axis - 1))
    spread = move_elements(lambda a: a.reshape(shape), weights)
    read = move_elements(
        lambda a: np.where(used.reshape(shape), a, 0), _take_clamped(x, taps, axis)
    )
    return compute_sum(lambda a: a.sum(axis + 1), multiply(read, spread), taps.shape[1], x.dtype)
