"""Results that may overflow their dtype on the way to an output.

Fused code holds narrow floats in f32, and an FMA can bring a product back into range, so a correct
device may or may not overflow. The graph is evaluated both ways. Mostly the two soon agree again,
as behind an attention mask, and a sampled walk takes both along for that short way.

A kernel may also avoid the overflow by another formula, as a softmax does by taking off its
maximum. That is judged apart, under `UNBOUNDED_RANGE`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from opspec.program.rounding import binade
from opspec.reference.bounded import Bounded, Error, with_radius, with_unknown
from opspec.reference.precision import get_highest, get_precision
from opspec.reference.stacking import Apply
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F4

# What has underflowed may still be multiplied by an exponent, as in x·sigmoid(x). This is above any
# that f32 can take the exponential of.
_LARGEST_EXPONENT = 128


@dataclass(frozen=True, kw_only=True)
class Twin(Bounded):
    """A tensor that is another on a device where some results have overflowed."""

    overflowed: Bounded
    causes: frozenset[str]  # those results


def with_twin(y: Bounded, overflowed: Bounded, causes: frozenset[str]) -> Twin:
    fields = y.value, y.dtype, y.error, y.ties, y.is_given, y.accumulator
    return Twin(*fields, overflowed=overflowed, causes=causes)


def without_twin(y: Bounded) -> Bounded:
    """Gives a tensor as it is with no overflow."""
    if not isinstance(y, Twin):
        return y
    return Bounded(y.value, y.dtype, y.error, y.ties, y.is_given, y.accumulator)


def apply_both_ways(
    apply: Apply, operands: Mapping[str, Bounded], causes: frozenset[str]
) -> list[Bounded]:
    """Computes a node with and without the overflows. Where those agree, the twin ends."""
    ours = apply({name: without_twin(x) for name, x in operands.items()})
    theirs = apply({n: x.overflowed if isinstance(x, Twin) else x for n, x in operands.items()})
    return [
        _with_larger_error(y, other.error)
        if not (y.ties or other.ties) and np.array_equal(y.value, other.value, equal_nan=True)
        else with_twin(y, other, causes)
        for y, other in zip(ours, theirs, strict=True)
    ]


def _with_larger_error(y: Bounded, other: Error | None) -> Bounded:
    if y.error is None or other is None:
        return replace(y, error=y.error or other)
    ours = y.error
    radius, drift = np.maximum(ours.radius, other.radius), np.maximum(ours.drift, other.drift)
    scatter = np.maximum(ours.scatter, other.scatter)
    return replace(y, error=Error(radius, scatter, drift, ours.sources))


def apply_overflow(x: Bounded, overflows: bool) -> tuple[Bounded, bool]:
    """Gives x with Inf where it overflows, and whether a correct device may differ on that.

    The elements that are in doubt become Inf if `overflows`. f4 saturates.
    """
    if not x.dtype.is_float or x.dtype == F4 or x.error is None or x.value.size == 0:
        return x, False
    top = get_highest(x.dtype) if x.dtype.bits >= 16 else x.dtype.highest
    if max(x.value.max(), -x.value.min()) + x.error.widest <= top:
        return x, False
    magnitude = np.where(np.isfinite(x.value), np.abs(x.value), 0)
    certain = (magnitude - x.radius > 2 * top) & (top > 1e38)
    # Overflow starts half an ulp past the top, and the radius holds that half ulp already.
    ulp = 2 * get_precision(x.dtype).unit_roundoff * binade(np.array(top), 0)
    possible = ~certain & (magnitude - top + x.radius >= ulp)
    followed = possible & (x.radius < magnitude) & x.dtype.has_infinity
    infinite = certain | followed if overflows else certain
    value = np.where(infinite, np.copysign(np.inf, x.value), x.value)
    settled = Bounded(value, x.dtype, x.error.map(lambda part: np.where(infinite, 0, part)))
    return with_unknown(settled, possible & ~followed), bool(followed.any())


def with_underflow_error(y: Bounded) -> Bounded:
    """Adds underflow to an output whose steps were evaluated with no limit to their range."""
    if not y.dtype.is_float or y.dtype.bits < 16 or y.error is None:
        return y
    least = replace(get_precision(y.dtype), smallest_normal=y.dtype.smallest_normal).underflow_error
    return with_radius(y, np.where(y.radius > 0, least * _LARGEST_EXPONENT, 0))


def merge_outputs(
    y: Bounded, infinities: Array | None, other: Bounded
) -> tuple[Bounded, Array | None]:
    """Widens an output so that `other` passes too.

    It also gives the infinity that each element may be in place of its value, or else 0.
    """
    ours, theirs = y.value.astype(np.float64), other.value.astype(np.float64)
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    infinite = differs & np.isinf(theirs) & np.isfinite(ours)
    reach = np.where(differs & ~infinite, np.abs(ours - theirs), 0)
    # Between NaN and a number lie results that depend on which use of a value overflowed.
    unknown = ~np.isfinite(reach) | np.isinf(other.radius)
    if infinite.any():
        before = np.zeros(y.shape) if infinities is None else infinities
        unknown |= infinite & (before == -theirs)
        infinities = np.where(infinite, theirs, before)
    more = np.where(unknown, np.inf, np.fmax(reach + other.radius - y.radius, 0))
    return (with_radius(y, more) if more.any() else y), infinities
