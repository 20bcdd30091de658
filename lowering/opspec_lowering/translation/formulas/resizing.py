"""Resizing, as gathers at places and with weights that are worked out beforehand."""

import math
from typing import Any

import numpy as np

from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.linalg.ops.resizing import ResizedAxis, resized_axes
from opspec_lowering.translation.translator import FORMULAS as formula
from opspec_lowering.translation.translator import Translator, Value

T = Translator[Any]


@formula
def resize(
    t: T,
    x: Value,
    scales: Any,
    sizes: Any,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: bool,
    antialias: bool,
    axes: Any,
    roi: Any,
    extrapolation_value: float,
) -> Value:
    lines = resized_axes(x.type, axes, scales, sizes, coordinate_transformation_mode, roi)
    y = x if mode == "nearest" else x.wide()
    for line in lines:
        if mode == "nearest":
            y = t.gather(y, t.constant(nearest_places(line, nearest_mode)), line.axis)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _mixed(t, y, line, *_taps(line, cubic, exclude_outside, antialias))
    y = y.to(x.dtype)
    for line in lines if roi else ():
        centres = _centres(line)
        inside = (centres >= 0) & (centres <= (line.extent - 1) * line.unit)
        y = t.where(t.constant(_on_axis(inside, line, y), BOOL), y, extrapolation_value)
    return y


def _centres(line: ResizedAxis) -> Array:
    """In units of 1 / `line.unit`."""
    return np.arange(line.size) * int(line.step) + int(line.start)


def _on_axis(elements: Array, line: ResizedAxis, y: Value) -> Array:
    return elements.reshape(-1, *[1] * (y.rank - 1 - line.axis))


def nearest_places(line: ResizedAxis, rounding: str) -> Array:
    unit = int(line.unit)
    nudges = {
        "floor": 0,
        "ceil": 2 * unit - 1,
        "round_prefer_ceil": unit,
        "round_prefer_floor": unit - 1,
    }
    places = (2 * _centres(line) + nudges[rounding]) // (2 * unit)
    return np.asarray(np.clip(places, 0, int(line.extent) - 1))


def _taps(
    line: ResizedAxis, cubic: float | None, exclude_outside: bool, antialias: bool
) -> tuple[Array, Array]:
    """The places and the weights, a row for each tap."""
    p, q = map(int, line.scale) if antialias and line.scale[0] < line.scale[1] else (1, 1)
    support, unit, centres = 1 if cubic is None else 2, int(line.unit), _centres(line)
    reach = math.ceil(support * q / p)
    places = centres // unit + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(places * unit - centres) * p / (unit * q)
    weights = 1 - distance
    if cubic is not None:
        near = (1 - (cubic + 2) * distance) * distance + 1
        weights = weights * np.where(distance < 1, near, -cubic * (2 - distance) ** 2)
    weights[distance >= support] = 0
    if exclude_outside:
        weights[(places < 0) | (places >= line.extent)] = 0
    totals = weights.sum(0)
    return np.clip(places, 0, int(line.extent) - 1), weights / np.where(totals, totals, 1)


def _mixed(t: T, x: Value, line: ResizedAxis, places: Array, weights: Array) -> Value:
    taken = t.gather(x, t.constant(places), line.axis)
    factors = weights.reshape(*weights.shape, *[1] * (x.rank - 1 - line.axis))
    if x.nonfinite:
        taken = t.where(t.constant(factors != 0, BOOL), taken, 0)
    return t.reduce_sum(taken * t.constant(factors, x.dtype), line.axis)
