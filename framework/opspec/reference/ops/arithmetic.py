"""Arithmetic on each element."""

import dataclasses

import numpy as np

from opspec.program.rounding import binade
from opspec.reference.accumulation import with_initial_value_error
from opspec.reference.bounded import (
    Bounded,
    downcast,
    make_constant,
    measure_sizes,
    upcast,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.precision import allows, get_context, get_precision
from opspec.reference.propagation import (
    Formula,
    map_arithmetic,
    map_elements,
    map_step_function,
    with_f16_exp_error,
    with_library_error,
)
from opspec.reference.registry import reference
from opspec_lowering.graph import Array


@reference
def add(a: Bounded, b: Bounded) -> Bounded:
    return _add_or_subtract(np.add, a, b)


@reference
def subtract(a: Bounded, b: Bounded) -> Bounded:
    return _add_or_subtract(np.subtract, a, b)


def _add_or_subtract(formula: Formula, a: Bounded, b: Bounded) -> Bounded:
    y = map_arithmetic(
        formula,
        with_initial_value_error(a, b),
        with_initial_value_error(b, a),
        slopes=lambda *_: (1.0, 1.0),
    )
    sums = [x.accumulator for x in (a, b) if x.accumulator and x.shape == y.shape]
    if not sums:
        return _with_wraparound(y)
    # It may start from a residual as well as from a bias.
    return dataclasses.replace(y, accumulator=max(sums, key=lambda each: each.length))


@reference
def multiply(a: Bounded, b: Bounded) -> Bounded:
    def slopes(x: Bounded, y: Bounded) -> tuple[Array | float, Array | float]:
        by_x: Array | float = 0.0
        if x.error:
            by_x = measure_sizes(y) + y.error.radius if y.error else measure_sizes(y)
        return by_x, measure_sizes(x) if y.error else 0.0

    return _with_wraparound(map_arithmetic(np.multiply, a, b, slopes=slopes))


def _with_wraparound(y: Bounded) -> Bounded:
    """Allows any result for an inexact integer that may have wrapped around its dtype's end."""
    if not y.dtype.is_integer or y.error is None:
        return y
    beyond = (y.value - y.radius < y.dtype.lowest) | (y.value + y.radius > y.dtype.highest)
    return with_unknown(y, beyond & (y.radius > 0))


@reference
def divide(a: Bounded, b: Bounded) -> Bounded:
    if not a.dtype.is_float:
        return map_elements(_divide_toward_zero, a, b)

    def slopes(x: Bounded, y: Bounded) -> tuple[Array, Array | float]:
        least = np.maximum(np.abs(y.value) - y.radius, 0)
        return 1 / least, np.abs(x.value / y.value) / least if y.error else 0.0

    y = map_elements(np.divide, a, b, slopes=slopes)
    if get_context().values_only:
        return y
    # GPUs multiply by the reciprocal, which is subnormal, so zero, for the largest divisors.
    vast = np.abs(b.value) * get_precision(a.dtype.working).smallest_normal > 1
    if vast.any():
        y = with_radius(y, np.where(vast & np.isfinite(y.value), np.abs(y.value), 0))
        y = with_unknown(y, vast & np.isinf(y.value))  # Inf·0
    if not (exact := has_exact_reciprocal(b)).any() or a.radius.all() or allows("fast_math"):
        return with_library_error(y, divides=True)
    return with_library_error(y, np.where(exact & (y.radius == 0), 0.0, 1.0), divides=True)


def has_exact_reciprocal(x: Bounded) -> Array:
    """Marks the powers of two in x. To divide by one is exact even through its reciprocal."""
    size = np.abs(x.value)
    is_ordinary = (size > 2.0**-64) & (size < 2.0**64)
    return np.asarray(is_ordinary & (binade(size, 0) == size) & (x.radius == 0))


def _divide_toward_zero(x: Array, y: Array) -> Array:
    floored = np.floor_divide(x, y)
    return np.asarray(floored + ((np.mod(x, y) != 0) & ((x < 0) != (y < 0))), x.dtype)


@reference
def reciprocal(x: Bounded) -> Bounded:
    return divide(make_constant(1, x.dtype), x)


@reference
def floor_divide(a: Bounded, b: Bounded) -> Bounded:
    if not a.dtype.is_float:
        return map_elements(np.floor_divide, a, b)
    return downcast(map_step_function(np.floor, divide(upcast(a), upcast(b))), a.dtype)


@reference
def fmod(a: Bounded, b: Bounded) -> Bounded:
    return compute_remainder(a, b, floored=False)


@reference
def mod(a: Bounded, b: Bounded) -> Bounded:
    return compute_remainder(a, b, floored=True)


def compute_remainder(a: Bounded, b: Bounded, floored: bool) -> Bounded:
    """Computes a remainder with the sign of b if it is `floored`, and else with that of a."""
    formula = np.mod if floored else np.fmod
    if not a.dtype.is_float:
        return map_elements(formula, a, b)
    a, b = with_flush_error(a), with_flush_error(b)
    y = map_elements(formula, a, b, slopes=lambda x, y: (1.0, np.abs(x.value / y.value) + 1))
    # Devices compute a - b·trunc(a / b): its error is relative to a, and it jumps by b.
    quotient = divide(*(Bounded(x.value, x.dtype.working, x.error) for x in (a, b)))
    jumps = map_step_function(np.floor if floored else np.trunc, quotient).radius
    known = np.isfinite(y.value) & np.isfinite(b.value)
    y = with_radius(y, np.where(known & (jumps > 0), np.abs(b.value), 0))
    slack = np.where(known, np.abs(a.value) + np.abs(y.value), 0) * a.dtype.working.epsilon
    return with_library_error(with_unknown(with_radius(y, slack), np.isinf(jumps)), budget=0.0)


@reference
def pow_(a: Bounded, b: Bounded) -> Bounded:
    if not a.dtype.is_float:
        return map_elements(_raise_integer, a, b)
    a = with_flush_error(a)
    y = map_elements(np.power, a, b)
    pole = (b.value < 0) & (np.abs(a.value) <= a.radius) & (a.radius > 0)
    if b.error:  # a negative base gives either sign or NaN, by the whole number that b rounds to
        gap = np.abs(b.value - np.round(b.value))
        pole = pole | ((a.value < 0) & (b.radius >= np.where(gap > 0, gap, 1)))
    budget = get_power_budget(a.value, b.value)
    # exp2(b·log2 a), where the logarithm's 3 ulps and the product's 1 grow with the exponent too.
    return with_library_error(with_f16_exp_error(with_unknown(y, pole), 8 * (budget - 1)), budget)


@reference
def pown(x: Bounded, n: Bounded) -> Bounded:
    x, exponent = with_flush_error(x), n.value.astype(np.float64)
    odd = n.value % 2 == 1  # float64 has no odd numbers beyond 2^53

    def formula(base: Array) -> Array:
        return np.where(odd & np.signbit(base), -1, 1) * np.abs(base) ** exponent

    pole = (exponent < 0) & (np.abs(x.value) <= x.radius) & (x.radius > 0)
    y = with_unknown(map_elements(formula, x), pole | (n.radius > 0))
    return with_library_error(y, get_power_budget(x.value, exponent))


@reference
def square(x: Bounded) -> Bounded:
    return multiply(x, x)


def get_power_budget(base: Array, exponent: Array | float) -> Array:
    """Gives a power's inaccuracy, as a multiple of the table's `math_ulps`.

    Kernels compute exp(y·log x), which turns the logarithm's absolute error into a relative one.
    """
    growth = np.abs(exponent) * np.maximum(np.abs(np.log(np.abs(base))), 1)
    return np.asarray(1 + np.where(np.isfinite(growth), np.minimum(growth, 1500), 0) / 2)


def _raise_integer(x: Array, y: Array) -> Array:
    inverse = np.where((x == 1) | (x == -1), np.power(x, y % 2), 0)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0))).astype(x.dtype)


@reference
def negative(x: Bounded) -> Bounded:
    return _with_wraparound(map_elements(np.negative, x, slopes=lambda _: (1.0,)))


@reference
def abs_(x: Bounded) -> Bounded:
    return _with_wraparound(map_elements(np.abs, x, slopes=lambda _: (1.0,)))


@reference
def sign(x: Bounded) -> Bounded:
    return map_step_function(np.sign, x)


@reference
def clip(x: Bounded, min: Bounded | None, max: Bounded | None) -> Bounded:
    raised = x if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


@reference
def maximum(a: Bounded, b: Bounded) -> Bounded:
    return map_elements(
        np.maximum, a, b, slopes=None if a.dtype.is_float else lambda *_: (1.0, 1.0)
    )


@reference
def minimum(a: Bounded, b: Bounded) -> Bounded:
    return map_elements(
        np.minimum, a, b, slopes=None if a.dtype.is_float else lambda *_: (1.0, 1.0)
    )
