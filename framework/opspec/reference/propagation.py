"""How errors pass through elementwise functions and data movement."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opspec.reference.bounded import (
    F32_ROOM,
    MANY,
    ZERO,
    Bounded,
    Error,
    Stored,
    abs_or_zero,
    add_errors,
    add_in_quadrature,
    broadcast_part,
    downcast,
    has_f32_errors,
    is_round_number,
    is_zero,
    make_error,
    with_flush_error,
    with_radius,
    with_rectified_noise,
    with_rounding_error,
    with_unknown,
)
from opspec.reference.precision import allows, get_context, get_precision
from opspec.reference.sources import NO_SOURCES, join_sources
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F16, F32, F64, DType

Formula = Callable[..., Any]
Slopes = Callable[..., Sequence[Array | float]]


def map_elements(
    formula: Formula, *operands: Bounded, slopes: Slopes | None = None, dtype: DType | None = None
) -> Bounded:
    """Applies `formula` to each element, with its operands' errors and no rounding of its own.

    The error is found at the ends of each operand's interval, which is right across a kink. A
    formula that turns back or has a pole inside an interval gives `slopes` instead: from the
    operands, the most that it changes per unit of each.
    """
    operands = tuple(with_rectified_noise(with_flush_error(x)) for x in operands)
    values = [x.value for x in operands]
    y = Bounded(formula(*values), dtype or operands[0].dtype)
    inexact = {position: x.error for position, x in enumerate(operands) if x.error}
    if not inexact:
        return y
    steep = slopes(*operands) if slopes else None
    if not y.dtype.is_float and steep is None:
        return with_unknown(
            y, sum(error.radius for error in inexact.values()) + np.zeros(y.shape) > 0
        )
    if steep is None:
        steep = [
            _compute_secant(formula, operands, position, y.value)
            for position in range(len(operands))
        ]
    in_f32 = has_f32_errors(y)
    error = add_errors(
        [
            _scale_error(e, steep[n], operands[n].shape != y.shape, in_f32)
            for n, e in inexact.items()
        ]
    )
    # The secant of a single operand reaches the corners already.
    if (slopes or (in_f32 and len(inexact) == 1)) and error.widest < np.inf:
        finite = np.isfinite(y.value)
        if finite.all() and (slopes or not find_unknown(operands).any()):
            return Bounded(y.value, y.dtype, error)
        if in_f32 and all(isinstance(each, float) and each == 1 for each in steep):
            # A sum with Inf or NaN is that, whatever the other term is.
            error = error.map(lambda part: part if is_zero(part) else part * finite)
            return Bounded(y.value, y.dtype, error)
    reach = error.radius
    if y.dtype.is_float and (slopes or len(inexact) > 1):
        reach = _measure_furthest_corner(formula, operands, list(inexact), y.value)
    return _clear_infinities(y, error, reach, find_unknown(operands))


def find_unknown(operands: Sequence[Bounded]) -> Array:
    """Marks the elements at which some operand may hold anything."""
    return np.asarray(sum(np.isinf(x.error.radius) for x in operands if x.error)) > 0


def _clear_infinities(y: Bounded, error: Error, reach: Array, unknown: Array) -> Bounded:
    """Clears what infinities left in an error, and widens it to what the corners reach."""
    finite = np.isfinite(y.value)
    unknown = unknown | np.isinf(reach) | (finite & np.isinf(error.radius))
    radius, scatter, drift = (
        np.where(finite & np.isfinite(part), part, 0.0)
        for part in (error.radius, error.scatter, error.drift)
    )
    more = np.where(finite & ~unknown, np.fmax(reach - radius, 0), 0)
    known = Error(radius + more, scatter, drift + make_error(more).drift, error.sources)
    return with_unknown(Bounded(y.value, y.dtype, known), unknown)


def _measure_furthest_corner(
    formula: Formula, operands: Sequence[Bounded], moving: Sequence[int], y: Array
) -> Array:
    """Measures how far the result moves with the `moving` operands at their intervals' ends."""
    ends = [
        (x.value - x.radius, x.value + x.radius) if n in moving else (x.value,)
        for n, x in enumerate(operands)
    ]
    furthest = np.zeros(y.shape)
    for corner in itertools.product(*ends):
        there = np.asarray(formula(*corner), np.float64)
        distance = np.abs(there - y)
        if (odd := np.isnan(distance)).any():
            same = (there == y) | (np.isnan(there) & np.isnan(y))
            distance = np.where(odd, np.where(same, 0, np.inf), distance)
        np.maximum(furthest, distance, out=furthest)
    return furthest


def _compute_secant(
    formula: Formula, operands: Sequence[Bounded], position: int, y: Array
) -> Array:
    """Gives the formula's steepest mean slope over the interval of one operand."""
    x = operands[position]
    if x.error is None:
        return ZERO
    distance = _measure_furthest_corner(formula, operands, [position], y)
    return np.divide(distance, x.radius, out=distance, where=x.radius > 0)


def _scale_error(error: Error, slope: Array | float, repeated: bool, in_f32: bool = False) -> Error:
    """Multiplies an error by a slope. If it is `repeated`, many results share each element's."""
    if repeated:
        drift = add_in_quadrature(error.scatter, error.drift)
        error = Error(error.radius, ZERO, drift, error.sources)
    if isinstance(slope, float) and slope == 1:
        return error
    if in_f32:
        factor = np.asarray(slope, np.float32)
        scaled = error.map(lambda e: ZERO if is_zero(e) else np.asarray(e, np.float32) * factor)
        if scaled.widest < F32_ROOM:
            return scaled

    def scale_part(part: Array) -> Array:
        if is_zero(part):
            return ZERO
        product = np.asarray(np.multiply(part, slope, dtype=np.float64))
        return np.where(part == 0, 0, product) if np.isnan(product).any() else product

    return error.map(scale_part)


def map_curve(formula: Formula, x: Bounded, describe: Formula) -> Bounded:
    """Applies a smooth function, as `map_elements` does, without evaluating it thrice.

    From x and the result, `describe` gives the slope, and how fast its logarithm changes there.
    That rate itself changes by at most 2 for each unit of x.
    """
    if not (x.error and has_f32_errors(x)) or get_context().values_only:
        return map_elements(formula, x)
    x = with_rectified_noise(with_flush_error(x))
    assert x.error
    y = np.asarray(formula(x.value))
    slope, bend = (np.abs(each, dtype=np.float32) for each in describe(x.value, y))
    growth = np.asarray(x.error.radius, np.float32)
    growth = (bend + growth) * growth
    if not (growth.max() < 1 / 2 and slope.max() < F32_ROOM):
        return map_elements(formula, x)
    slope *= 1 + 0.6 * growth  # (exp(t) - 1) / t is below that
    return Bounded(y, x.dtype, _scale_error(x.error, slope, False, True))


def with_shared_error(x: Bounded) -> Bounded:
    """Gives x as an operand of which many results read each element."""
    return dataclasses.replace(x, error=_scale_error(x.error, 1.0, True)) if x.error else x


def map_step_function(formula: Formula, *operands: Bounded, dtype: DType | None = None) -> Bounded:
    """Applies a monotone formula with jumps. Where an interval straddles one, both sides pass."""
    operands = tuple(map(with_flush_error, operands))
    y = Bounded(formula(*(x.value for x in operands)), dtype or operands[0].dtype)
    moving = [position for position, x in enumerate(operands) if x.error]
    if not moving:
        return y
    reach = _measure_furthest_corner(formula, operands, moving, y.value.astype(np.float64))
    reach = np.where(find_unknown(operands), np.inf, reach)
    return (
        Bounded(y.value, y.dtype, make_error(reach)) if reach.any() else Bounded(y.value, y.dtype)
    )


def map_arithmetic(formula: Formula, *operands: Bounded, slopes: Slopes | None = None) -> Bounded:
    """Applies one correctly rounded operation, or an exact one on integers."""
    y = map_elements(formula, *operands, slopes=slopes)
    if y.dtype == F64 and (inexact := _find_round_by_rounding(formula, y, operands)).any():
        y = with_radius(y, np.where(inexact, np.abs(y.value) * 2.0**-54, 0))
    return with_rounding_error(y, y.dtype) if y.dtype.is_float else y


def _find_round_by_rounding(formula: Formula, y: Bounded, operands: Sequence[Bounded]) -> Array:
    """The results that look exact only because the reference, in f64 too, has rounded them.

    0.1·10 is whole only then, which an FMA does not make it, and 1e6 + 1e-12 has lost a term.
    """
    if formula not in (np.multiply, np.add, np.subtract):
        return np.zeros((), bool)
    a, b = (x.value for x in operands)
    if formula is np.multiply:
        is_rounded = ~is_round_number(a, F64) | ~is_round_number(b, F64)
    else:
        b = b if formula is np.add else -b
        is_rounded = (y.value - a != b) | (y.value - b != a)
    return np.asarray(is_round_number(y.value, F64) & is_rounded)


def with_library_error(
    y: Bounded, budget: Array | float = 1.0, absolute: Array | float = 0.0, divides: bool = False
) -> Bounded:
    """Adds the error of a library function, which computes in f32 at least and then rounds.

    `budget` and `absolute` are multiples of the table's figures for math functions. If it
    `divides`, the figure for a division takes the place of `math_ulps`.
    """
    result = y
    allows("fast_math")  # it changes the table
    for dtype in dict.fromkeys([y.dtype.working, _get_function_dtype(y)]):
        row = get_precision(dtype)
        ulps = row.divide_ulps if divides else row.math_ulps
        if ulps or row.math_absolute or dtype == y.dtype.working:
            own = ulps * budget if ulps else 0.0
            result = with_rounding_error(result, dtype, own, row.math_absolute * absolute)
    if y.dtype == F32:
        return Bounded(result.value, F32, result.error)
    return downcast(result, y.dtype)


def map_square_root(formula: Formula, x: Bounded) -> Bounded:
    """Applies a square root. That of an exact zero is exact, so a test for zero is decided."""
    y = with_library_error(map_elements(formula, x), divides=True)
    is_zero = (x.value == 0) & (x.radius == 0)
    if not (y.error and is_zero.any()):
        return y
    return Bounded(y.value, y.dtype, y.error.map(lambda part: np.where(is_zero, 0, part)))


def _get_function_dtype(y: Bounded) -> DType:
    """Gives the narrowest dtype in which a kernel may have computed a function."""
    return (y.dtype == F32 and get_context().step_dtype) or y.dtype


def with_f16_exp_error(
    y: Bounded, exponent: Array, size: Array | float | Callable[[], Array] | None = None
) -> Bounded:
    """Adds, under `fast_math`, the 1 + 2·|x| ulps that Vulkan lets an f16 exp(x) be off.

    The function moves by `size` for a relative change of that exponential, or else by its value.
    """
    if _get_function_dtype(y) != F16 or not allows("fast_math"):
        return y
    size = size() if callable(size) else size
    loss = (1 + 2 * np.abs(exponent)) * F16.epsilon * (y.value if size is None else size)
    return with_radius(y, np.where(np.isfinite(y.value), abs_or_zero(loss), 0))


def with_fast_math_error(
    y: Bounded, relative: float = 0.0, absolute: Array | float = 0.0
) -> Bounded:
    """Adds to a function's result what a fast version of it may lose under `fast_math`."""
    if not allows("fast_math") or y.dtype == F64:
        return y
    loss = np.where(np.isfinite(y.value), relative * np.abs(y.value) + absolute, 0)
    return with_radius(y, loss)


def move_elements(move: Formula, *operands: Bounded, repeats: bool = False) -> Bounded:
    """Moves values and their errors exactly. If it `repeats`, an element may be copied."""
    given = all(x.is_given for x in operands)
    if len(operands) == 1 and isinstance(x := operands[0], Stored) and not x.error:
        return Stored(move(x.stored), x.dtype, is_given=given)
    accumulator = operands[0].accumulator if len(operands) == 1 and not repeats else None
    values = move(*(x.value for x in operands))
    y = Bounded(values, operands[0].dtype, is_given=given, accumulator=accumulator)
    if not any(x.error for x in operands):
        return y
    errors = [x.error or Error(ZERO, ZERO, ZERO, NO_SOURCES) for x in operands]

    def move_part(parts: Sequence[Array]) -> Array:
        if all(map(is_zero, parts)):
            return ZERO
        if y.size > MANY:  # a float64 zero would widen the others
            parts = [np.zeros((), np.float32) if is_zero(part) else part for part in parts]
        whole = (broadcast_part(part, x.shape) for part, x in zip(parts, operands, strict=True))
        return np.asarray(move(*whole))

    radius = move_part([error.radius for error in errors])
    scatter = move_part([error.scatter for error in errors])
    drift = move_part([error.drift for error in errors])
    sources = join_sources(error.sources for error in errors)
    error = _scale_error(Error(radius, scatter, drift, sources), 1.0, repeats)
    return Bounded(y.value, y.dtype, error, accumulator=accumulator)


def select_maxima(pick: Formula, x: Bounded) -> Bounded:
    """Takes the maxima of sets of elements by `pick(array, start)`. `start` is for empty sets."""
    x = with_flush_error(x)
    start = -np.inf if x.dtype.has_infinity else x.dtype.lowest
    y = Bounded(pick(x.value, start), x.dtype)
    if x.error is None:
        return y
    low, high = (pick(x.value + side * x.radius, start) for side in (-1.0, 1.0))
    radius = np.where(np.isfinite(y.value), np.fmax(high - y.value, y.value - low), 0)
    scatter, drift = (
        ZERO if is_zero(part) else pick(np.broadcast_to(part, x.shape), 0)
        for part in (x.error.scatter, x.error.drift)
    )
    # The winner's error is no larger than the largest, nor than the radius allows.
    error = Error(radius, np.fmin(scatter, radius), np.fmin(drift, radius), x.error.sources)
    return with_unknown(Bounded(y.value, x.dtype, error), pick(np.isinf(x.radius) * 1.0, 0) > 0)
