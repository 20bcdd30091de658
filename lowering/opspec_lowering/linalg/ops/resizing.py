"""Resizing. Coordinates are ratios of integers, so no rounding can choose another element."""

import math
import operator
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Floats, Ints, shown
from opspec_lowering.graph.dtypes import BOOL, I32, I64, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_same, larger, smaller
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import INDEX, Reader, Scalar, Tensor
from opspec_lowering.linalg.ops.padding import Element, require_element
from opspec_lowering.linalg.ops.rules import axes_of, require_float
from opspec_lowering.linalg.ops.shapes import replaced
from opspec_lowering.linalg.registry import op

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

    def integers(self, factor: int = 1) -> DType:
        """A dtype that holds `factor` times any coordinate. Vulkan cannot divide an i64."""
        reach = abs(self.step) * self.size + abs(self.start) + self.unit * (self.extent + MOST_TAPS)
        most = 2 * int(reach) * int(factor)
        require(most <= I64.highest, f"the coordinates of axis {self.axis} do not fit in i64")
        return I32 if most <= I32.highest else I64


@op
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
) -> Tensor:
    """ONNX's Resize of the axes (all by default), to `sizes` or to ⌊extent · scale⌋.

    With both, the sizes give the shape and the scales the coordinates, which keeps an aspect
    ratio. One number stands for every axis. Coordinates are exact: a scale, or an end of `roi`
    (all starts, then all ends), is the nearest fraction with a denominator up to 10,000. An
    element whose distance gives it no weight is not read, so its NaN does not spread.
    """
    chosen = axes_of(axes, x.rank)
    require(scales is not None or sizes is not None, "needs scales or sizes")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    require(crops == (roi is not None), "roi and tf_crop_and_resize need each other")
    require(
        roi is None or (len(roi) == 2 * len(chosen) and all(abs(end) < 1e6 for end in roi)),
        f"roi needs a finite start and end for each of {len(chosen)} axes, got {shown(roi)}",
    )
    require(math.isfinite(cubic_coeff_a), f"cubic_coeff_a must be finite, got {cubic_coeff_a}")
    require_element("extrapolation_value", extrapolation_value, x.dtype)
    lines = resized_axes(x.type, axes, scales, sizes, coordinate_transformation_mode, roi)
    if mode == "nearest":
        require(not antialias, "antialias needs the mode linear or cubic")
        y = _nearest(x, lines, nearest_mode)
    else:
        require_float(x)
        y = x
        for line in lines:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolated(y, line, cubic, exclude_outside, antialias)
        y = builder.cast(y, x.dtype)
    for line in lines if crops else ():
        y = _extrapolated(y, line, extrapolation_value)
    return y


def resized_axes(
    x: TensorType,
    axes: Ints | None,
    scales: Floats | None,
    sizes: Ints | None,
    transform: str,
    roi: Floats | None,
) -> list[ResizedAxis]:
    """Those whose elements move."""
    chosen = axes_of(axes, x.rank)
    lines = []
    each = zip(chosen, _each("scales", scales, chosen), _each("sizes", sizes, chosen), strict=True)
    for n, (axis, scale, wanted) in enumerate(each):
        extent = x.shape[axis]
        size, ratio = _size_and_scale(extent, scale, wanted)
        require(extent or not size, f"axis {axis} of {x} has no element to make {size} from")
        if roi is not None:
            terms = _cropped(extent, size, _fraction(roi[n]), _fraction(roi[n + len(chosen)]))
        elif is_same(*ratio) and transform != "tf_half_pixel_for_nn":
            continue
        else:
            terms = _transformed(extent, size, *ratio, transform)
        lines.append(
            ResizedAxis(axis, extent, size, terms[0], terms[1], larger(terms[2], 1), ratio)
        )
    return lines


def _each(name: str, items: tuple[Any, ...] | None, axes: list[int]) -> tuple[Any, ...]:
    if items is None:
        return (None,) * len(axes)
    require(
        len(items) in (1, len(axes)),
        f"{name} needs one number, or one for each of {len(axes)} axes, got {shown(items)}",
    )
    return items * len(axes) if len(items) == 1 else items


def _fraction(number: float) -> Fraction:
    return Fraction(number).limit_denominator(10_000)


def _size_and_scale(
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


def _transformed(extent: int, size: int, p: int, q: int, transform: str) -> tuple[int, int, int]:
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


def _cropped(extent: int, size: int, first: Fraction, last: Fraction) -> tuple[int, int, int]:
    unit = math.lcm(first.denominator, last.denominator)
    low, high = int(first * unit) * (extent - 1), int(last * unit) * (extent - 1)
    if size == 1:
        return 0, low + high, 2 * unit
    return high - low, low * (size - 1), unit * (size - 1)


def _nearest(x: Tensor, lines: list[ResizedAxis], rounding: str) -> Tensor:
    shape, dtypes = x.shape, [line.integers() for line in lines]
    for line in lines:
        shape = replaced(shape, line.axis, line.size)

    def taken(at: list[Scalar], source: Reader, *terms: Scalar) -> Scalar:
        index = list(at)
        for n, (line, dtype) in enumerate(zip(lines, dtypes, strict=True)):
            step, start, unit = (term.to(dtype) for term in terms[3 * n : 3 * n + 3])
            twice = 2 * (at[line.axis].to(dtype) * step + start)
            if rounding != "floor":
                twice += 2 * unit if rounding == "ceil" else unit
            if rounding in ("ceil", "round_prefer_floor"):
                twice -= 1
            index[line.axis] = _inside(twice / (2 * unit), source.shape[line.axis])
        return source[index]

    terms = [term for line in lines for term in line.terms]
    return builder.generate(TensorType(x.dtype, shape), taken, x, extents=terms)


def _inside(index: Scalar, extent: Scalar) -> Scalar:
    return builder.minimum(builder.maximum(index, 0), extent.to(index.dtype) - 1).to(INDEX)


def _interpolated(
    x: Tensor, line: ResizedAxis, cubic: float | None, exclude_outside: bool, antialias: bool
) -> Tensor:
    """One axis, in the working dtype. Antialiasing widens the filter by q / p."""
    p, q = line.scale if antialias and 0 < line.scale[0] < line.scale[1] else (1, 1)
    support, wide, dtype = 1 if cubic is None else 2, x.dtype.working, line.integers(q)
    reach = math.ceil(Fraction(support * int(q), int(p)))
    require(
        2 * reach <= MOST_TAPS,
        f"antialias may mix {MOST_TAPS} elements at most, got {2 * reach} on axis {line.axis}",
    )

    def mixed(at: list[Scalar], source: Reader, *terms: Scalar) -> Scalar:
        step, start, unit, above, below = (term.to(dtype) for term in terms)
        extent, one = source.shape[line.axis], unit * below
        centre = at[line.axis].to(dtype) * step + start
        floor = centre.apply("arith.floordivsi", unit)
        elements, weights, products = [], [], []
        for tap in (floor + offset for offset in range(1 - reach, reach + 1)):
            distance = abs(tap * unit - centre) * above
            counts = (distance < one * support) & distance.differs(one)
            if exclude_outside:
                counts &= (tap >= 0) & (tap < extent.to(dtype))
            weight = _weight(
                distance.to(wide) / one.to(wide), (one - distance).to(wide) / one.to(wide), cubic
            )
            element = source[replaced(at, line.axis, _inside(tap, extent))].to(wide)
            elements.append(element)
            weights.append(builder.select(counts, weight, 0))
            products.append(builder.select(counts, weight * element, 0))
        total: Scalar = reduce(operator.add, products)
        if exclude_outside or reach > support:
            total /= reduce(operator.add, weights)
        if reach > support:
            return total
        # On an element itself the result is that element, though a GPU's n / n may not be 1.
        return builder.select(centre.equals(floor * unit), elements[reach - 1], total)

    type_ = TensorType(wide, replaced(x.shape, line.axis, line.size))
    return builder.generate(type_, mixed, x, extents=[*line.terms, p, q])


def _weight(t: Scalar, rest: Scalar, cubic: float | None) -> Scalar:
    """At the distance t. `rest` is 1 - t from integers, so a small weight keeps its sign."""
    if cubic is None:
        return rest
    near = (1 - (cubic + 2) * t) * t + 1
    return rest * builder.select(rest > 0, near, -cubic * (rest + 1) * (rest + 1))


def _extrapolated(y: Tensor, line: ResizedAxis, value: float) -> Tensor:
    dtype = line.integers()

    def inside(at: list[Scalar], *terms: Scalar) -> Scalar:
        step, start, unit, last = (term.to(dtype) for term in terms)
        centre = at[line.axis].to(dtype) * step + start
        return (centre >= 0) & (centre <= last * unit)

    mask = builder.generate(
        TensorType(BOOL, y.shape), inside, extents=[*line.terms, line.extent - 1]
    )
    return builder.elementwise(lambda a, kept: builder.select(kept, a, value), y, mask)
