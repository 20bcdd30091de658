"""Resizing. Coordinates are ratios of integers, so no rounding can choose another element."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.attributes import (
    Floats,
    Ints,
    shown,
)
from opspec_lowering.graph.dtypes import (
    BOOL,
    I32,
    I64,
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    is_same,
    larger,
    smaller,
)
from opspec_lowering.ops.padding import Element, require_element
from opspec_lowering.ops.record import Gradients, primitive
from opspec_lowering.ops.rules import (
    normalize_axes,
    replace_item,
    require_float,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait

Transform = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
MOST_TAPS = 256


@dataclass(frozen=True)
class ResizedAxis:
    """Along one axis, element i of `size` lies at (step·i + start) / unit in the source."""

    axis: int
    extent: int
    size: int
    step: int
    start: int
    unit: int
    scale: tuple[int, int]

    @property
    def terms(self) -> tuple[int, int, int]:
        return self.step, self.start, self.unit

    def choose_dtype(self, factor: int = 1) -> DType:
        """A dtype that holds `factor` times any coordinate. Vulkan cannot divide an i64."""
        reach = abs(self.step) * self.size + abs(self.start) + self.unit * (self.extent + MOST_TAPS)
        most = 2 * int(reach) * int(factor)
        require(most <= I64.highest, f"the coordinates of axis {self.axis} do not fit in i64")
        return I32 if most <= I32.highest else I64

    def widen_filter(self, antialias: bool) -> tuple[int, int]:
        """(p, q), where antialiasing makes the filter q / p times as wide."""
        return self.scale if antialias and 0 < self.scale[0] < self.scale[1] else (1, 1)

    def find_reach(self, is_cubic: bool, antialias: bool) -> int:
        """How many elements the filter may take on each side."""
        p, q = map(int, self.widen_filter(antialias))
        return math.ceil(Fraction((2 if is_cubic else 1) * q, p))


@primitive(Trait.MIXING)
def resize(
    x: Tensor,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transform = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    axes: Ints | None = None,
    roi: Floats | None = None,
    extrapolation_value: Element = 0,
) -> TensorType:
    """ONNX's Resize of the axes (all by default), to `sizes` or to ⌊extent · scale⌋.

    With both, the sizes give the shape and the scales the coordinates, which keeps an aspect
    ratio. One number stands for every axis. Coordinates are exact: a scale, or an end of `roi`
    (all starts, then all ends), is the nearest fraction with a denominator up to 10,000. An
    element whose distance gives it no weight is not read, so its NaN does not spread.
    """
    chosen = normalize_axes(axes, x.rank)
    require(scales is not None or sizes is not None, "needs scales or sizes")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    require(crops == (roi is not None), "roi and tf_crop_and_resize need each other")
    require(
        roi is None or (len(roi) == 2 * len(chosen) and all(abs(end) < 1e6 for end in roi)),
        f"roi needs a finite start and end for each of {len(chosen)} axes, got {shown(roi)}",
    )
    require(math.isfinite(cubic_coeff_a), f"cubic_coeff_a must be finite, got {cubic_coeff_a}")
    require_element("extrapolation_value", extrapolation_value, x.dtype)
    lines = list_resized_axes(x.type, axes, scales, sizes, coordinate_transformation_mode, roi)
    if mode == "nearest":
        require(not antialias, "antialias needs the mode linear or cubic")
    else:
        require_float(x)
    shape = x.shape
    for line in lines:
        line.choose_dtype(line.widen_filter(antialias)[1])
        taps = 2 * line.find_reach(mode == "cubic", antialias)
        require(
            taps <= MOST_TAPS,
            f"antialias may mix {MOST_TAPS} elements at most, got {taps} on axis {line.axis}",
        )
        shape = replace_item(shape, line.axis, line.size)
    return TensorType(x.dtype, shape)


@resize.def_formula
def _resize_formula(
    ops: Ops,
    x: Tensor,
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
) -> Tensor:
    """Gathers, at places and with weights that are worked out beforehand."""
    lines = list_resized_axes(x.type, axes, scales, sizes, coordinate_transformation_mode, roi)
    y = x if mode == "nearest" else x.wide()
    for line in lines:
        if mode == "nearest":
            y = ops.gather(y, ops.constant(_find_nearest(line, nearest_mode)), line.axis)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _mix_taps(ops, y, line, *_find_taps(line, cubic, exclude_outside, antialias))
    y = y.to(x.dtype)
    for line in lines if roi else ():
        centres = _find_centres(line)
        inside = (centres >= 0) & (centres <= (line.extent - 1) * line.unit)
        y = ops.where(ops.constant(_align_to_axis(inside, line, y), BOOL), y, extrapolation_value)
    return y


@resize.def_gradient(wide=True)
def _resize_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, **given: Any) -> Gradients:
    """Along one axis it is a product with a matrix, which resizing the identity shows."""
    axes = normalize_axes(given["axes"], x.rank)
    for position, axis in enumerate(axes):
        own = {
            "axes": [1],
            "extrapolation_value": 0,
            "roi": given["roi"] and given["roi"][position :: len(axes)],
        }
        for name in ("scales", "sizes"):
            own[name] = given[name] and [given[name][position % len(given[name])]]
        identity = ops.eye(TensorType(x.dtype, (x.shape[axis], x.shape[axis])))
        letters = "abcdefghijklmnop"[: x.rank]
        equation = f"{letters},z{letters[axis]}->{letters.replace(letters[axis], 'z')}"
        dz = ops.einsum([dz, ops.resize(identity, **given | own)], equation)
    return {"x": dz}


def list_resized_axes(
    x: TensorType,
    axes: Ints | None,
    scales: Floats | None,
    sizes: Ints | None,
    transform: str,
    roi: Floats | None,
) -> list[ResizedAxis]:
    """Those whose elements move."""
    chosen = normalize_axes(axes, x.rank)
    lines = []
    each = zip(
        chosen,
        _repeat_for_axes("scales", scales, chosen),
        _repeat_for_axes("sizes", sizes, chosen),
        strict=True,
    )
    for n, (axis, scale, wanted) in enumerate(each):
        extent = x.shape[axis]
        size, ratio = _find_size_and_scale(extent, scale, wanted)
        require(extent or not size, f"axis {axis} of {x} has no element to make {size} from")
        if roi is not None:
            terms = _find_cropped_terms(
                extent, size, _fraction(roi[n]), _fraction(roi[n + len(chosen)])
            )
        elif is_same(*ratio) and transform != "tf_half_pixel_for_nn":
            continue
        else:
            terms = _find_terms(extent, size, *ratio, transform)
        lines.append(
            ResizedAxis(axis, extent, size, terms[0], terms[1], larger(terms[2], 1), ratio)
        )
    return lines


def _repeat_for_axes(name: str, items: tuple[Any, ...] | None, axes: list[int]) -> tuple[Any, ...]:
    if items is None:
        return (None,) * len(axes)
    require(
        len(items) in (1, len(axes)),
        f"{name} needs one number, or one for each of {len(axes)} axes, got {shown(items)}",
    )
    return items * len(axes) if len(items) == 1 else items


def _fraction(number: float) -> Fraction:
    return Fraction(number).limit_denominator(10_000)


def _find_size_and_scale(
    extent: int, scale: float | None, size: int | None
) -> tuple[int, tuple[int, int]]:
    require(size is None or size >= 0, f"a size must not be negative, got {size}")
    if scale is None:
        assert size is not None
        return size, (size, extent)
    require(1e-4 <= scale <= 1e9, f"a scale must be from 0.0001 to 1e9, got {scale}")
    above, below = _fraction(scale).as_integer_ratio()
    if size is None:
        return extent * above // below, (above, below)
    require(
        -1 < size - Fraction(int(extent) * above, below) <= 0.5,
        f"a size must be extent · scale, rounded, got {size} for {extent} · {scale}",
    )
    return size, (above, below)


def _find_terms(extent: int, size: int, p: int, q: int, transform: str) -> tuple[int, int, int]:
    """A ResizedAxis's step, start and unit, for the scale p / q."""
    several = smaller(larger(size - 1, 0), 1)
    return {
        "half_pixel": (2 * q, q - p, 2 * p),
        "half_pixel_symmetric": (2 * q, q - size * q + (extent - 1) * p, 2 * p),
        "pytorch_half_pixel": (2 * q, (q - p) * several, 2 * p),
        "align_corners": (extent - 1, 0, size - 1),
        "asymmetric": (q, 0, p),
        "tf_half_pixel_for_nn": (2 * q, q, 2 * p),
    }[transform]


def _find_cropped_terms(
    extent: int, size: int, first: Fraction, last: Fraction
) -> tuple[int, int, int]:
    unit = math.lcm(first.denominator, last.denominator)
    low, high = int(first * unit) * (extent - 1), int(last * unit) * (extent - 1)
    if size == 1:
        return 0, low + high, 2 * unit
    return high - low, low * (size - 1), unit * (size - 1)


def _find_centres(line: ResizedAxis) -> Array:
    """In units of 1 / `line.unit`."""
    return np.arange(line.size) * int(line.step) + int(line.start)


def _align_to_axis(elements: Array, line: ResizedAxis, y: Tensor) -> Array:
    return elements.reshape(-1, *[1] * (y.rank - 1 - line.axis))


def _find_nearest(line: ResizedAxis, rounding: str) -> Array:
    unit = int(line.unit)
    nudges = {
        "floor": 0,
        "ceil": 2 * unit - 1,
        "round_prefer_ceil": unit,
        "round_prefer_floor": unit - 1,
    }
    places = (2 * _find_centres(line) + nudges[rounding]) // (2 * unit)
    return np.asarray(np.clip(places, 0, int(line.extent) - 1))


def _find_taps(
    line: ResizedAxis, cubic: float | None, exclude_outside: bool, antialias: bool
) -> tuple[Array, Array]:
    """The places and the weights, a row for each tap."""
    p, q = map(int, line.widen_filter(antialias))
    support, unit, centres = 1 if cubic is None else 2, int(line.unit), _find_centres(line)
    reach = line.find_reach(cubic is not None, antialias)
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


def _mix_taps(ops: Ops, x: Tensor, line: ResizedAxis, places: Array, weights: Array) -> Tensor:
    taken = ops.gather(x, ops.constant(places), line.axis)
    factors = weights.reshape(*weights.shape, *[1] * (x.rank - 1 - line.axis))
    if not x.is_finite():
        taken = ops.where(ops.constant(factors != 0, BOOL), taken, 0)
    return ops.reduce_sum(taken * ops.constant(factors, x.dtype), line.axis)
