"""Resizing, with coordinates that are ratios of integers."""

import operator
from functools import reduce

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    INDEX,
    Reader,
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Floats, Ints
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.ops.resizing import ResizedAxis, list_resized_axes
from opspec_lowering.ops.rules import (
    replace_item,
)


@entry
def resize(
    x: Value,
    scales: Floats | None,
    sizes: Ints | None,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: bool,
    antialias: bool,
    axes: Ints | None,
    roi: Floats | None,
    extrapolation_value: float,
) -> Value:
    lines = list_resized_axes(x.type, axes, scales, sizes, coordinate_transformation_mode, roi)
    if mode == "nearest":
        y = _take_nearest(x, lines, nearest_mode)
    else:
        y = x
        for line in lines:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, line, cubic, exclude_outside, antialias)
        y = builder.cast(y, x.dtype)
    for line in () if roi is None else lines:
        y = _extrapolate(y, line, extrapolation_value)
    return y


def _take_nearest(x: Value, lines: list[ResizedAxis], rounding: str) -> Value:
    shape, dtypes = x.shape, [line.choose_dtype() for line in lines]
    for line in lines:
        shape = replace_item(shape, line.axis, line.size)

    def take(at: list[Scalar], source: Reader, *terms: Scalar) -> Scalar:
        index = list(at)
        for n, (line, dtype) in enumerate(zip(lines, dtypes, strict=True)):
            step, start, unit = (term.to(dtype) for term in terms[3 * n : 3 * n + 3])
            twice = 2 * (at[line.axis].to(dtype) * step + start)
            if rounding != "floor":
                twice += 2 * unit if rounding == "ceil" else unit
            if rounding in ("ceil", "round_prefer_floor"):
                twice -= 1
            index[line.axis] = _clamp_index(twice / (2 * unit), source.shape[line.axis])
        return source[index]

    terms = [term for line in lines for term in line.terms]
    return builder.generate(TensorType(x.dtype, shape), take, x, extents=terms)


def _clamp_index(index: Scalar, extent: Scalar) -> Scalar:
    return builder.minimum(builder.maximum(index, 0), extent.to(index.dtype) - 1).to(INDEX)


def _interpolate(
    x: Value, line: ResizedAxis, cubic: float | None, exclude_outside: bool, antialias: bool
) -> Value:
    """One axis, in the working dtype. Antialiasing widens the filter by q / p."""
    p, q = line.widen_filter(antialias)
    support, wide, dtype = 1 if cubic is None else 2, x.dtype.working, line.choose_dtype(q)
    reach = line.find_reach(cubic is not None, antialias)

    def mix(at: list[Scalar], source: Reader, *terms: Scalar) -> Scalar:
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
            element = source[replace_item(at, line.axis, _clamp_index(tap, extent))].to(wide)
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

    type_ = TensorType(wide, replace_item(x.shape, line.axis, line.size))
    return builder.generate(type_, mix, x, extents=[*line.terms, p, q])


def _weight(t: Scalar, rest: Scalar, cubic: float | None) -> Scalar:
    """At the distance t. `rest` is 1 - t from integers, so a small weight keeps its sign."""
    if cubic is None:
        return rest
    near = (1 - (cubic + 2) * t) * t + 1
    return rest * builder.select(rest > 0, near, -cubic * (rest + 1) * (rest + 1))


def _extrapolate(y: Value, line: ResizedAxis, value: float) -> Value:
    dtype = line.choose_dtype()

    def inside(at: list[Scalar], *terms: Scalar) -> Scalar:
        step, start, unit, last = (term.to(dtype) for term in terms)
        centre = at[line.axis].to(dtype) * step + start
        return (centre >= 0) & (centre <= last * unit)

    mask = builder.generate(
        TensorType(BOOL, y.shape), inside, extents=[*line.terms, line.extent - 1]
    )
    return builder.elementwise(lambda a, kept: builder.select(kept, a, value), y, mask)
