"""The fp8 matrix units of Hopper and Ada.

They align a block of products and the running sum to the largest exponent among them, keep 13
bits below it, and cut the rest off toward zero. So each product that has lower bits loses up to one
step of a grid that follows the running sum.
"""

import math
from collections.abc import Callable

import numpy as np

from opspec.program.rounding import binade
from opspec.reference.bounded import ZERO, Bounded, Error, abs_or_zero
from opspec.reference.orders import WALK
from opspec.reference.precision import SIGMAS
from opspec_lowering.graph import Array

EPSILON = 2.0**-13
_SAMPLED, _VARIED = 1024, 8  # products
# The running sum is cut too, once for each block of 16 products or more.
_LEAST_SHARE = 1 / 16
# How far the sum has come at the end of each quarter of its terms.
_QUARTERS = (0.25, 0.5, 0.75, 1.0)

Truncation = Callable[[Array, Array, Array | None], Error]


def make_truncation_bound(
    dot: Callable[[Array, Array], Array], x: Bounded, w: Bounded, sizes: Array
) -> Truncation:
    """Makes the function that bounds what a product of x and w loses on such a unit.

    `sizes` is each sum's Σ|term|.
    """
    counts = dot(*((each.value != 0).astype(np.float32) for each in (x, w)))
    mean_term = abs_or_zero(sizes / np.maximum(counts, 1)).astype(np.float64)
    products = _sample_products(x.value, w.value)
    last_bits = np.sort(_find_last_bit(products) / products.mean())
    # Varied products lose half a step on average, and a few that repeat may each lose a whole one.
    loss = 1.0 if np.unique(np.frexp(products)[0]).size < _VARIED else 0.5

    def truncation(value: Array, peak: Array, norm: Array | None) -> Error:
        walk = peak if norm is None else norm
        steady = np.maximum(abs_or_zero(value), peak - WALK * walk)
        # With mixed signs the losses cancel, but for those of the terms that make up the sum.
        excess = np.fmin(steady / mean_term, counts)
        variance, lean, grid = ZERO, ZERO, ZERO
        for quarter in _QUARTERS:
            grid = np.where(peak > 0, binade(np.hypot(quarter * steady, walk), 0) * EPSILON, 0)
            cut = np.searchsorted(last_bits, grid / mean_term) / last_bits.size
            share = np.minimum(cut + _LEAST_SHARE, 1)
            variance = variance + counts * share * grid**2 / (3 * len(_QUARTERS))
            lean = lean + excess * share * grid * (loss / len(_QUARTERS))
        lean = lean + grid  # the result is cut as well
        scatter = np.sqrt(variance)
        # The lean is about as large as expected, so it counts as a deviation in full.
        return Error(SIGMAS * scatter + lean, scatter, lean / math.sqrt(3))

    return truncation


def _sample_products(x: Array, w: Array) -> Array:
    """Draws the magnitudes of some products of an element of each operand. None of them is zero."""
    random = np.random.default_rng(0)
    factors = [np.abs(each[np.isfinite(each) & (each != 0)]) for each in (x, w)]
    if not all(each.size for each in factors):
        return np.ones(1)
    return np.asarray(random.choice(factors[0], _SAMPLED) * random.choice(factors[1], _SAMPLED))


def _find_last_bit(values: Array) -> Array:
    """Gives the value of the lowest bit that is set in each float."""
    fraction, exponent = np.frexp(values)
    bits = np.ldexp(fraction, 53).astype(np.int64)
    return np.asarray(np.ldexp(bits & -bits, exponent - 53))
