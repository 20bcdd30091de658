"""Comparisons, truth values and selection."""

import numpy as np

from opspec.reference.bounded import (
    Bounded,
    make_constant,
    make_error,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.propagation import Formula, find_unknown, move_elements
from opspec.reference.registry import reference
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL


def make_bool(value: Array, doubtful: Array) -> Bounded:
    """Makes a bool result, which may be true or false where it is `doubtful`."""
    return Bounded(value, BOOL, make_error(doubtful * 1.0) if np.any(doubtful) else None)


def _compare(formula: Formula, a: Bounded, b: Bounded) -> Bounded:
    a, b = with_flush_error(a), with_flush_error(b)
    value = formula(a.value, b.value)
    if not (a.error or b.error):
        return Bounded(value, BOOL)
    reach = a.radius + b.radius
    near = (np.abs(a.value * 1.0 - b.value) <= reach) & (reach > 0)
    return make_bool(value, near | find_unknown([a, b]))


def with_open_ties(comparison: Bounded, a: Bounded, b: Bounded) -> Bounded:
    """Lets a comparison of a and b also go either way where they are equal."""
    return make_bool(comparison.value, (comparison.radius > 0) | (a.value == b.value))


@reference
def less(a: Bounded, b: Bounded) -> Bounded:
    return _compare(np.less, a, b)


@reference
def less_equal(a: Bounded, b: Bounded) -> Bounded:
    return _compare(np.less_equal, a, b)


@reference
def greater(a: Bounded, b: Bounded) -> Bounded:
    return _compare(np.greater, a, b)


@reference
def greater_equal(a: Bounded, b: Bounded) -> Bounded:
    return _compare(np.greater_equal, a, b)


@reference
def equal(a: Bounded, b: Bounded) -> Bounded:
    return _compare(np.equal, a, b)


@reference
def not_equal(a: Bounded, b: Bounded) -> Bounded:
    return _compare(np.not_equal, a, b)


def convert_to_bool(x: Bounded) -> Bounded:
    return x if x.dtype == BOOL else not_equal(x, make_constant(0, x.dtype))


@reference
def logical_not(x: Bounded) -> Bounded:
    held = convert_to_bool(x)
    return Bounded(~held.value, BOOL, held.error)


@reference
def logical_and(a: Bounded, b: Bounded) -> Bounded:
    a, b = convert_to_bool(a), convert_to_bool(b)
    possible = (a.value | (a.radius > 0)) & (b.value | (b.radius > 0))
    return make_bool(a.value & b.value, possible & (a.radius + b.radius > 0))


@reference
def logical_or(a: Bounded, b: Bounded) -> Bounded:
    return logical_not(logical_and(logical_not(a), logical_not(b)))


@reference
def logical_xor(a: Bounded, b: Bounded) -> Bounded:
    a, b = convert_to_bool(a), convert_to_bool(b)
    return make_bool(a.value ^ b.value, a.radius + b.radius > 0)


@reference
def isnan(x: Bounded) -> Bounded:
    return make_bool(np.isnan(x.value), np.isinf(x.radius) & x.dtype.is_float)


@reference
def isinf(x: Bounded) -> Bounded:
    return make_bool(np.isinf(x.value), np.isinf(x.radius) & x.dtype.has_infinity)


@reference
def isfinite(x: Bounded) -> Bounded:
    return make_bool(np.isfinite(x.value), np.isinf(x.radius) & x.dtype.is_float)


@reference
def where(c: Bounded, a: Bounded, b: Bounded) -> Bounded:
    c = convert_to_bool(c)
    shape = np.broadcast_shapes(c.shape, a.shape, b.shape)
    repeats = any(x.error and x.shape != shape for x in (a, b))
    y = move_elements(lambda p, q: np.where(c.value, p, q), a, b, repeats=repeats)
    if c.error is None:
        return y
    gap = np.where(a.value == b.value, 0, np.abs(a.value * 1.0 - b.value))
    other = np.where(np.isnan(gap), np.inf, gap) + np.where(c.value, b.radius, a.radius)
    return with_radius(y, np.where(c.radius > 0, other, 0))


@reference
def undefined_where(c: Bounded, x: Bounded, reason: str) -> Bounded:
    c = convert_to_bool(c)
    return with_unknown(x, np.broadcast_to(c.value | (c.radius > 0), x.shape))
