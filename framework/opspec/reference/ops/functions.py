"""The math library's functions, and the accuracy that each is held to.

A function gets the table's `math_ulps`. It gets more only where compilers and drivers commonly
build it from a formula, which is named here with what it loses, or for a measured reason. No budget
covers a formula that breaks down, such as an overflow on the way to a finite result.
"""

import math
from functools import cache

import numpy as np

from opspec.reference.bounded import (
    MANY,
    ZERO,
    Bounded,
    abs_or_zero,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.precision import get_context, get_precision
from opspec.reference.propagation import (
    Formula,
    map_curve,
    map_elements,
    map_square_root,
    map_step_function,
    with_f16_exp_error,
    with_fast_math_error,
    with_library_error,
)
from opspec.reference.registry import reference
from opspec_lowering.graph import Array

# Up to here an angle may be reduced in the working precision, which costs about an ulp of it.
_WIDEST_ANGLE = 1024
# MLIR's polynomial is 40 ulps off at 0.66 in f32. Vulkan would allow 4096.
_ARCTAN_BUDGET = 8
# Under `fast_math`: Vulkan's 4096 ulps for inverse angles and its absolute error for a sine, which
# is also the relative one of CUDA's tanh.approx; and the absolute error of a formula's tail.
FAST, _TAIL = 2.0**-11, 2.0**-20
_ERF_END, _ERF_STEPS = 6, 4096  # erf(6) is 1 in float64


@reference
def exp(x: Bounded) -> Bounded:
    y = map_curve(np.exp, x, lambda _, y: (y, 1.0))
    return with_library_error(with_f16_exp_error(y, x.value), get_exp_budget(x.value))


def get_exp_budget(x: Array) -> Array:
    """Gives the inaccuracy of exp(x), as a multiple of the table's `math_ulps`.

    GPUs compute 2^(x·log2 e), so the product's rounding grows with x.
    """
    if get_context().values_only:
        return ZERO
    size = np.abs(x, dtype=np.float32 if x.size > MANY else None)
    return np.asarray(1 + (size if size.max(initial=0) < 750 else np.fmin(size, 750)) / 8)


@reference
def exp2(x: Bounded) -> Bounded:
    # exp(x·ln 2), so one more rounded product.
    return with_library_error(
        with_f16_exp_error(map_elements(np.exp2, x), x.value), get_exp_budget(2 * x.value)
    )


@reference
def expm1(x: Bounded) -> Bounded:
    y = with_f16_exp_error(map_elements(np.expm1, x), x.value, np.exp(x.value))
    return with_library_error(
        with_fast_math_error(y, absolute=_TAIL), get_exp_budget(np.maximum(x.value, 0))
    )


# Vulkan promises only an absolute error for a logarithm near 1.
@reference
def log(x: Bounded) -> Bounded:
    return with_library_error(map_elements(np.log, x), absolute=0.5)


@reference
def log2(x: Bounded) -> Bounded:
    return with_library_error(map_elements(np.log2, x), absolute=0.5)


@reference
def log10(x: Bounded) -> Bounded:
    return with_library_error(map_elements(np.log10, x), absolute=0.5)


@reference
def log1p(x: Bounded) -> Bounded:
    return with_library_error(map_elements(np.log1p, x), absolute=0.5)


@reference
def sqrt(x: Bounded) -> Bounded:
    return map_square_root(np.sqrt, x)


@reference
def rsqrt(x: Bounded) -> Bounded:
    # A square root and a division.
    return with_library_error(map_elements(lambda a: 1 / np.sqrt(a), x), 2, divides=True)


@reference
def sin(x: Bounded) -> Bounded:
    y = map_elements(np.sin, x, slopes=lambda a: (np.fmin(np.abs(np.cos(a.value)) + a.radius, 1),))
    return with_library_error(
        with_fast_math_error(y, absolute=FAST), absolute=_get_angle_budget(x.value)
    )


@reference
def cos(x: Bounded) -> Bounded:
    y = map_elements(np.cos, x, slopes=lambda a: (np.fmin(np.abs(np.sin(a.value)) + a.radius, 1),))
    return with_library_error(
        with_fast_math_error(y, absolute=FAST), absolute=_get_angle_budget(x.value)
    )


@reference
def tan(x: Bounded) -> Bounded:
    def slopes(a: Bounded) -> tuple[Array]:
        return (1 / np.fmax(np.abs(np.cos(a.value)) - a.radius, 0) ** 2,)

    # sin / cos, so both of their absolute errors, and no bound where the cosine may be 0.
    cosine = cos(Bounded(x.value, x.dtype.working))
    least = np.abs(cosine.value) - cosine.radius
    pole = least <= 0
    growth = np.where(least > 0, (1 + np.abs(np.tan(x.value))) / least, 0)
    y = with_unknown(map_elements(np.tan, x, slopes=slopes), pole)
    y = with_fast_math_error(y, absolute=FAST * growth)
    if steps := get_context().step_dtype:  # the sine and the cosine are each rounded
        y = with_radius(y, abs_or_zero(y.value) * (2 * get_precision(steps).unit_roundoff))
    return with_library_error(y, absolute=_get_angle_budget(x.value) * growth)


def _get_angle_budget(x: Array) -> Array:
    return np.asarray(0.5 + np.fmin(np.abs(x), _WIDEST_ANGLE) / 8)


def _map_unit_interval(formula: Formula, x: Bounded) -> Bounded:
    """Applies a function whose domain is from -1 to 1.

    An operand's interval can hold that whole domain, with both of its ends outside.
    """
    return with_unknown(map_elements(formula, x), x.radius > np.abs(x.value) + 1)


@reference
def arcsin(x: Bounded) -> Bounded:
    # π/2 - 2·arcsin(sqrt((1 - x) / 2))
    return with_library_error(
        with_fast_math_error(_map_unit_interval(np.arcsin, x), FAST, _TAIL), 2
    )


@reference
def arccos(x: Bounded) -> Bounded:
    return with_library_error(
        with_fast_math_error(_map_unit_interval(np.arccos, x), FAST), absolute=0.5
    )  # π/2 - arcsin


@reference
def arctan(x: Bounded) -> Bounded:
    return with_library_error(
        with_fast_math_error(map_elements(np.arctan, x), FAST), _ARCTAN_BUDGET
    )


@reference
def arctan2(y: Bounded, x: Bounded) -> Bounded:
    # The sign of a zero chooses the side of the cut.
    either_side = (y.value == 0) & (
        ((x.value < 0) & (not y.is_given)) | ((x.value == 0) & (not (x.is_given and y.is_given)))
    )
    y, x = with_flush_error(y), with_flush_error(x)
    around_zero = (np.abs(y.value) <= y.radius) & (x.value <= x.radius)
    on_the_cut = around_zero & ((y.radius > 0) | ((x.radius > 0) & (-x.value <= x.radius)))
    angle = with_unknown(map_elements(np.arctan2, y, x), on_the_cut | either_side)
    return with_library_error(with_fast_math_error(angle, FAST), _ARCTAN_BUDGET)


@reference
def sinh(x: Bounded) -> Bounded:
    # (exp(x) - exp(-x)) / 2
    y = with_f16_exp_error(map_elements(np.sinh, x), x.value, np.cosh(x.value))
    return with_library_error(y, get_exp_budget(x.value), absolute=0.5)


@reference
def cosh(x: Bounded) -> Bounded:
    # It turns at 0, but it is convex, so an interval's far end is still the furthest.
    return with_library_error(
        with_f16_exp_error(map_elements(np.cosh, x), x.value), get_exp_budget(x.value)
    )


@reference
def tanh(x: Bounded) -> Bounded:
    y = map_curve(np.tanh, x, lambda _, y: (1 - y * y, 2 * y))
    if get_context().values_only:
        return y
    y = with_f16_exp_error(y, x.value, lambda: np.cosh(x.value) ** -2)  # sinh / cosh
    return with_library_error(with_fast_math_error(y, FAST, _TAIL))


@reference
def arcsinh(x: Bounded) -> Bounded:
    return with_library_error(
        map_elements(np.arcsinh, x), absolute=0.5
    )  # sign(x)·log(|x| + sqrt(x² + 1))


@reference
def arccosh(x: Bounded) -> Bounded:
    # log(x + sqrt(x² - 1)), where the square's rounding is magnified next to 1.
    growth = np.where(x.value > 1, 1 / np.sqrt(np.square(x.value) - 1), 0)
    return with_library_error(map_elements(np.arccosh, x), absolute=0.5 + growth / 16)


@reference
def arctanh(x: Bounded) -> Bounded:
    return with_library_error(
        _map_unit_interval(np.arctanh, x), absolute=0.5
    )  # log((1 + x) / (1 - x)) / 2


@reference
def erf(x: Bounded) -> Bounded:
    y = map_curve(_compute_erf, x, _describe_erf)
    return with_library_error(with_fast_math_error(y, absolute=_TAIL))


def _describe_erf(x: Array, _: Array) -> tuple[Array, Array]:
    size = np.abs(x, dtype=np.float32)
    return np.exp(-size * size) * (2 / math.sqrt(math.pi)), 2 * size


def _compute_erf(x: Array) -> Array:
    """NumPy has none. Taylor's series from the nearest point of a table is good to 3 ulps."""
    values, slopes = _tabulate_erf()
    size = np.minimum(np.abs(x), _ERF_END)
    places = np.rint(np.fmin(size, _ERF_END) * _ERF_STEPS)  # a NaN stays in `size` alone
    at, start = places.astype(np.intp), places / _ERF_STEPS
    step = size - start
    series = ((start * start * (2 / 3) - 1 / 3) * step - start) * step + 1
    return np.asarray(np.copysign(values.take(at) + slopes.take(at) * step * series, x))


@cache
def _tabulate_erf() -> tuple[Array, Array]:
    points = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    slopes = np.exp(-points * points) * (2 / math.sqrt(math.pi))
    return np.array(list(map(math.erf, points.tolist()))), slopes


@reference
def lgamma(x: Bounded) -> Bounded:
    def value(a: float) -> float:
        is_pole = a <= 0 and a.is_integer()
        return math.inf if is_pole or abs(a) > 2.5e305 else math.lgamma(a)

    def to_pole(a: Array) -> Array:
        return np.where(a > 0, a, np.abs(a - np.rint(a)))

    def slopes(a: Bounded) -> tuple[Array]:
        nearest = np.fmax(to_pole(a.value) - a.radius, 0)
        return (np.log(2 + np.abs(a.value) + a.radius) + 1 / nearest,)

    y = map_elements(np.vectorize(value, [float]), x, slopes=slopes)
    # Lanczos's formula takes the difference of terms this large, and left of -1/2 a sine's log.
    size = np.nan_to_num(np.abs(x.value), posinf=0) + 8
    sine = np.where((x.value <= -0.5) & np.isfinite(y.value), np.pi * to_pole(x.value), np.inf)
    return with_library_error(
        with_fast_math_error(y, absolute=FAST / sine), absolute=size * np.log(size) / 8 + 1 / sine
    )


@reference
def floor(x: Bounded) -> Bounded:
    return map_step_function(np.floor, x) if x.dtype.is_float else x


@reference
def ceil(x: Bounded) -> Bounded:
    return map_step_function(np.ceil, x) if x.dtype.is_float else x


@reference
def round_(x: Bounded) -> Bounded:
    return map_step_function(np.rint, x) if x.dtype.is_float else x


@reference
def trunc(x: Bounded) -> Bounded:
    return map_step_function(np.trunc, x) if x.dtype.is_float else x
