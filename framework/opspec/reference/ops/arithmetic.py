"""Arithmetic on each element."""

import dataclasses

import numpy as np

from opspec.program.rounding import binade
from opspec.reference.accumulation import started_from
from opspec.reference.bounded import (
    Bounded,
    constant,
    flushable,
    narrowed,
    plus,
    unsure,
    widened,
    within,
)
from opspec.reference.precision import allows, precision
from opspec.reference.propagation import (
    Formula,
    approximated,
    arithmetic,
    mapped,
    stepped,
    with_f16_exp_error,
)
from opspec.reference.registry import reference
from opspec_lowering.graph import Array


@reference
def add(a: Bounded, b: Bounded) -> Bounded:
    return _added(np.add, a, b)


@reference
def subtract(a: Bounded, b: Bounded) -> Bounded:
    return _added(np.subtract, a, b)


def _added(formula: Formula, a: Bounded, b: Bounded) -> Bounded:
    y = arithmetic(formula, started_from(a, b), started_from(b, a), slopes=lambda *_: (1.0, 1.0))
    sums = [x.accumulator for x in (a, b) if x.accumulator and x.shape == y.shape]
    if not sums:
        return _wrapping(y)
    # It may start from a residual as well as from a bias.
    return dataclasses.replace(y, accumulator=max(sums, key=lambda each: each.length))


@reference
def multiply(a: Bounded, b: Bounded) -> Bounded:
    def slopes(x: Bounded, y: Bounded) -> tuple[Array | float, Array | float]:
        by_x = np.abs(y.value * 1.0) + (y.error.radius if y.error else 0) if x.error else 0.0
        return by_x, np.abs(x.value * 1.0) if y.error else 0.0

    return _wrapping(arithmetic(np.multiply, a, b, slopes=slopes))


def _wrapping(y: Bounded) -> Bounded:
    """An inexact integer next to an end of its dtype may have wrapped to the other end."""
    if not y.dtype.is_integer or y.error is None:
        return y
    beyond = (y.value - y.radius < y.dtype.lowest) | (y.value + y.radius > y.dtype.highest)
    return unsure(y, beyond & (y.radius > 0))


@reference
def divide(a: Bounded, b: Bounded) -> Bounded:
    if not a.dtype.is_float:
        return mapped(_truncated, a, b)

    def slopes(x: Bounded, y: Bounded) -> tuple[Array, Array | float]:
        least = np.maximum(np.abs(y.value) - y.radius, 0)
        return 1 / least, np.abs(x.value / y.value) / least if y.error else 0.0

    y = mapped(np.divide, a, b, slopes=slopes)
    # GPUs multiply by the reciprocal, which is subnormal, so zero, for the largest divisors.
    vast = np.abs(b.value) * precision(a.dtype.working).smallest_normal > 1
    if vast.any():
        y = plus(y, within(np.where(vast & np.isfinite(y.value), np.abs(y.value), 0)))
        y = unsure(y, vast & np.isinf(y.value))  # Inf·0
    if a.radius.all() or not (exact := has_exact_reciprocal(b)).any() or allows("fast_math"):
        return approximated(y, divides=True)
    return approximated(y, np.where(exact & (y.radius == 0), 0.0, 1.0), divides=True)


def has_exact_reciprocal(x: Bounded) -> Array:
    """Where x is a power of two. To divide by one is exact even through its reciprocal."""
    size = np.abs(x.value)
    is_ordinary = (size > 2.0**-64) & (size < 2.0**64)
    return np.asarray(is_ordinary & (binade(size, 0) == size) & (x.radius == 0))


def _truncated(x: Array, y: Array) -> Array:
    floored = np.floor_divide(x, y)
    return np.asarray(floored + ((np.mod(x, y) != 0) & ((x < 0) != (y < 0))), x.dtype)


@reference
def reciprocal(x: Bounded) -> Bounded:
    return divide(constant(1, x.dtype), x)


@reference
def floor_divide(a: Bounded, b: Bounded) -> Bounded:
    if not a.dtype.is_float:
        return mapped(np.floor_divide, a, b)
    return narrowed(stepped(np.floor, divide(widened(a), widened(b))), a.dtype)


@reference
def fmod(a: Bounded, b: Bounded) -> Bounded:
    return remainder(a, b, floored=False)


@reference
def mod(a: Bounded, b: Bounded) -> Bounded:
    return remainder(a, b, floored=True)


def remainder(a: Bounded, b: Bounded, floored: bool) -> Bounded:
    formula = np.mod if floored else np.fmod
    if not a.dtype.is_float:
        return mapped(formula, a, b)
    a, b = flushable(a), flushable(b)
    y = mapped(formula, a, b, slopes=lambda x, y: (1.0, np.abs(x.value / y.value) + 1))
    # Devices compute a - b·trunc(a / b): its error is relative to a, and it jumps by b.
    quotient = divide(*(Bounded(x.value, x.dtype.working, x.error) for x in (a, b)))
    jumps = stepped(np.floor if floored else np.trunc, quotient).radius
    known = np.isfinite(y.value) & np.isfinite(b.value)
    y = plus(y, within(np.where(known & (jumps > 0), np.abs(b.value), 0)))
    slack = np.where(known, np.abs(a.value) + np.abs(y.value), 0) * a.dtype.working.epsilon
    return approximated(unsure(plus(y, within(slack)), np.isinf(jumps)), budget=0.0)


@reference
def pow_(a: Bounded, b: Bounded) -> Bounded:
    if not a.dtype.is_float:
        return mapped(_integer_power, a, b)
    a = flushable(a)
    y = mapped(np.power, a, b)
    pole = (b.value < 0) & (np.abs(a.value) <= a.radius) & (a.radius > 0)
    budget = power_budget(a.value, b.value)
    # exp2(b·log2 a), where the logarithm's 3 ulps and the product's 1 grow with the exponent too.
    return approximated(with_f16_exp_error(unsure(y, pole), 8 * (budget - 1)), budget)


@reference
def pown(x: Bounded, n: Bounded) -> Bounded:
    x, exponent = flushable(x), n.value.astype(np.float64)
    odd = n.value % 2 == 1  # float64 has no odd numbers beyond 2^53

    def formula(base: Array) -> Array:
        return np.where(odd & np.signbit(base), -1, 1) * np.abs(base) ** exponent

    pole = (exponent < 0) & (np.abs(x.value) <= x.radius) & (x.radius > 0)
    y = unsure(mapped(formula, x), pole | (n.radius > 0))
    return approximated(y, power_budget(x.value, exponent))


@reference
def square(x: Bounded) -> Bounded:
    return multiply(x, x)


def power_budget(base: Array, exponent: Array | float) -> Array:
    """exp(y·log x) turns the logarithm's absolute error into a relative one."""
    growth = np.abs(exponent) * np.maximum(np.abs(np.log(np.abs(base))), 1)
    return np.asarray(1 + np.where(np.isfinite(growth), np.minimum(growth, 1500), 0) / 2)


def _integer_power(x: Array, y: Array) -> Array:
    inverse = np.where((x == 1) | (x == -1), np.power(x, y % 2), 0)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0))).astype(x.dtype)


@reference
def negative(x: Bounded) -> Bounded:
    return _wrapping(mapped(np.negative, x, slopes=lambda _: (1.0,)))


@reference
def abs_(x: Bounded) -> Bounded:
    return _wrapping(mapped(np.abs, x, slopes=lambda _: (1.0,)))


@reference
def sign(x: Bounded) -> Bounded:
    return stepped(np.sign, x)


@reference
def clip(x: Bounded, min: Bounded | None, max: Bounded | None) -> Bounded:
    raised = x if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


@reference
def maximum(a: Bounded, b: Bounded) -> Bounded:
    return mapped(np.maximum, a, b, slopes=None if a.dtype.is_float else lambda *_: (1.0, 1.0))


@reference
def minimum(a: Bounded, b: Bounded) -> Bounded:
    return mapped(np.minimum, a, b, slopes=None if a.dtype.is_float else lambda *_: (1.0, 1.0))
