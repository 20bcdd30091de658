"""How errors arise in sums and dot products, and pass through them."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opspec.program.rounding import binade
from opspec.reference import fp8_sums
from opspec.reference.accumulation import (
    LEAST_PART,
    SHORT,
    Terms,
    accumulate_terms,
    bound_product_lean,
    choose_accumulator_dtype,
    is_repetitive,
    is_whole,
    measure_absorbed_share,
    measure_grid_residue,
)
from opspec.reference.bounded import (
    MANY,
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    abs_or_zero,
    add_in_quadrature,
    broadcast_part,
    is_zero,
    limit_radius,
    make_error,
    with_error,
    with_flush_error,
    with_rectified_noise,
    with_rounding_error,
    with_unknown,
)
from opspec.reference.ops.conversion import convert
from opspec.reference.orders import LONG, WALK, measure_signs
from opspec.reference.precision import SIGMAS, allows, get_context, has_f64_range
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F32, F64, FP8, I32, DType

# Each keeps its arguments' NumPy dtype.
Linear = Callable[[Array], Array]
Bilinear = Callable[[Array, Array], Array]

# The most results for each element of an operand that still have errors of their own.
_FAN_OUT = 4
_TF32_EPSILON = 2.0**-10
# From this many terms, and this ratio of Σ|term| to √Σterm², only the latter bounds partial sums.
_LONG_WALK, _ENOUGH_TERMS = 256, 9
# Factors of at most 1 are raised to this in f32, since subnormal products are very slow.
_FLOOR = 2.0**-30


def choose_sum_dtypes(
    dtype: DType, accumulate: DType | None, out: DType | None
) -> tuple[DType, DType]:
    """Gives the dtype that a sum adds up in, and that of its result."""
    if dtype.is_float or dtype.bits > 8:
        return accumulate or dtype.working, out or dtype
    return accumulate or I32, out or accumulate or I32


def cast_sum(total: Bounded, out: DType) -> Bounded:
    """Casts a sum from its accumulator's dtype to its result's, with that one rounding's error."""
    if total.dtype == out:
        steps = get_context().step_dtype
        return with_storage_error(total, steps) if steps and out == F32 else total
    if total.dtype.is_float and out.is_float and out.bits <= total.dtype.bits:
        return dataclasses.replace(with_storage_error(total, out), dtype=out)
    return convert(total, out)


def with_storage_error(x: Bounded, dtype: DType) -> Bounded:
    """Adds the error of keeping x in a narrower dtype for a while. Its own dtype stays."""
    if get_context().values_only:
        return x
    alike = is_repetitive(x.value, x.dtype, 2 * dtype.epsilon)
    error = with_rounding_error(x, dtype, independent=not alike).error
    return Bounded(x.value, x.dtype, error, accumulator=x.accumulator)


def compute_sum(
    add: Linear, x: Bounded, length: int, total: DType, overlapping: bool = False
) -> Bounded:
    """Computes sums in an accumulator of dtype `total`, with their error bounds.

    `add` sums up to `length` elements for each result. `overlapping` sums share elements.
    """
    if not total.is_float:
        y = Bounded(add(x.value.astype(total.numpy)), total)
        return Bounded(y.value, total, make_error(add(x.radius))) if x.error else y
    x = with_flush_error(x if x.dtype.is_float else convert(x, total))
    value = np.asarray(add(x.value))
    if get_context().values_only:
        return Bounded(value, total)
    errors = []
    if x.error:
        scatter, drift = (_broadcast_finite(part, x) for part in (x.error.scatter, x.error.drift))
        scatter, drift = np.sqrt(add(scatter * scatter)), add(drift)
        if overlapping:
            scatter, drift = ZERO, add_in_quadrature(scatter, drift)
        errors.append(
            limit_radius(
                Error(add(_broadcast_finite(x.error.radius, x)), scatter, drift, x.error.sources)
            )
        )
    terms = np.abs(x.value)
    sizes = np.array(add(terms))
    held = choose_accumulator_dtype(total)
    length = _count_terms(add, [x], length) if held != total else length
    norm = _compute_term_norm(add, [terms.copy()], sizes, length)

    def lean(peak: Array) -> Array:
        return measure_grid_residue(add, terms, peak, length, held)

    y = accumulate_terms(value, Terms([x], length, sizes, norm, lean), held, errors)
    y = dataclasses.replace(y, dtype=total)
    if np.isinf(value).any():  # finite terms may overflow to the other infinity, which makes NaN
        finite = np.where(np.isfinite(terms), x.value, 0)
        up, down = (add(np.maximum(sign * finite, 0)) > total.highest for sign in (1, -1))
        y = with_unknown(y, np.where(value > 0, down, up) & np.isinf(value))
    return with_unknown(y, add(np.isinf(x.radius) * 1.0) > 0) if _has_unknown(x) else y


def compute_dot(
    dot: Bilinear,
    x: Bounded,
    w: Bounded,
    length: int,
    total: DType,
    bias: Bounded | None = None,
    *,
    least_part: int = LEAST_PART,
) -> Bounded:
    """Computes dot products in an accumulator of dtype `total`, with their error bounds.

    `dot` sums up to `length` products for each result, and the bias broadcasts to the result. A
    kernel that splits the sum makes parts of `least_part` products or more.
    """
    bias = convert(bias, total) if bias else None
    if not total.is_float:
        return _compute_integer_dot(dot, x, w, length, total, bias)
    x, w = (
        with_flush_error(each if each.dtype.is_float else convert(each, total)) for each in (x, w)
    )
    value = np.asarray(dot(x.value, w.value))
    if get_context().values_only:
        return Bounded(value + bias.value if bias else value, total)
    x, w = with_rectified_noise(x), with_rectified_noise(w)
    # A gradient's rule widens 16-bit operands, which a kernel gives to its matrix unit as they are.
    is_widened = (
        x.dtype == F32 and get_context().is_gradient and get_context().half_dtype is not None
    )
    is_tf32 = x.dtype == F32 and not is_widened and allows("tf32")
    if is_tf32:
        x, w = _with_tf32_error(x), _with_tf32_error(w)
    held = choose_accumulator_dtype(total)
    length = _count_terms(dot, [x, w], length) if held != total else length
    truncates = held == F32 and (x.dtype.bits < 32 or is_widened or is_tf32) and length > SHORT
    # Only the magnitude of Σ|x·w| matters, and f32 holds it wherever the accumulator does.
    coarse = np.float64 if has_f64_range(total) or x.dtype == F64 else np.float32
    factors = [np.abs(each.value, dtype=coarse) for each in (x, w)]
    share = 2 * sum(measure_absorbed_share(each, length, held) for each in factors)
    is_plain = held == F32 and coarse == np.float32 and x.dtype not in FP8
    estimates = is_plain and _estimate_term_sizes(dot, x, w, factors, value, length)
    norm: Array | None
    if estimates:
        sizes, norm = estimates
    else:
        sizes = np.array(dot(*factors), copy=None)
        norm = _compute_term_norm(dot, factors, sizes, length)
    del factors
    of_x, of_w = get_context().reuse
    errors = _propagate_through_dot(dot, x, w, of_x)
    errors += _propagate_through_dot(lambda b, a: dot(a, b), w, x, of_w)
    if bias:
        bias = with_flush_error(bias)
        if shared := bias.error:
            sigma = add_in_quadrature(shared.scatter, shared.drift)
            errors.append(Error(shared.radius, ZERO, sigma, shared.sources))

    all_terms = float(abs_or_zero(sizes).sum(dtype=np.float64)) if held != total else 0.0

    def lean(peak: Array) -> Array:
        if all_terms:  # for 16 bits, `share` is too coarse: it takes the terms to be of one sign
            reach = float(peak.sum(dtype=np.float64)) / all_terms
            lost = 2 * sum(
                measure_absorbed_share(np.abs(each.value), length, held, reach) for each in (x, w)
            )
            # What is lost cancels as much as the terms themselves do.
            return bound_product_lean(peak, lost * min(reach, 1), truncates, length, held)
        return bound_product_lean(peak, share, truncates, length, held)

    truncation = None
    if held == F32 and x.dtype in FP8 and w.dtype in FP8 and allows("fp8_sums"):
        truncation = fp8_sums.make_truncation_bound(dot, x, w, sizes)
    terms = Terms([x, w], length, sizes, norm, lean, truncates, least_part, truncation)
    y = dataclasses.replace(accumulate_terms(value, terms, held, errors, bias), dtype=total)
    if y.error:  # each result mixes its operands' errors in its own way
        y = dataclasses.replace(y, error=Error(y.error.radius, y.error.scatter, y.error.drift))
    return _with_unknown_products(y, dot, x, w)


def _with_unknown_products(y: Bounded, dot: Bilinear, x: Bounded, w: Bounded) -> Bounded:
    if _has_unknown(x):
        y = with_unknown(y, dot(np.isinf(x.radius) * 1.0, np.ones(w.shape)) > 0)
    if _has_unknown(w):
        y = with_unknown(y, dot(np.ones(x.shape), np.isinf(w.radius) * 1.0) > 0)
    return y


def _estimate_term_sizes(
    dot: Bilinear, x: Bounded, w: Bounded, factors: list[Array], value: Array, length: int
) -> tuple[Array, Array] | None:
    """Gives about Σ|term|, and √Σterm², with one product of the factors' magnitudes for two.

    That is for a large product with so many terms, of random signs and fairly even sizes, that the
    former has no say in its bound. For another it gives None.
    """
    if length < _LONG_WALK or max(x.size, w.size) < 4 * MANY or (is_whole(x) and is_whole(w)):
        return None
    tops = [float(each.max(initial=0)) for each in factors]
    if not all(1e-8 < top < 1e8 for top in tops) or measure_signs([x, w]) != (0, 1):
        return None
    terms = math.sqrt(length)
    for each in factors:  # the mean over the RMS is 0.8 of normal data, and less with outliers
        total = float(each.sum())
        terms *= total / math.sqrt(float(np.square(each, out=each).sum()) * each.size)
    # No square that counts may have underflowed.
    if terms > _ENOUGH_TERMS and (norm := np.sqrt(dot(*factors))).min() > 1e-13 * max(*tops, 1):
        least = np.abs(value, dtype=norm.dtype) + (2 * WALK) * norm  # with this it limits no walk
        return np.maximum(norm * terms, least, out=least), norm
    for each, operand in zip(factors, (x, w), strict=True):
        np.abs(operand.value, out=each, dtype=each.dtype)
    return None


def _count_terms(add: Callable[..., Array], factors: list[Bounded], length: int) -> int:
    """Counts the terms of the longest sum that may not be zero. To add a zero rounds nothing."""
    present = [(x.value != 0) | (x.radius > 0) for x in factors]
    if all(each.all() for each in present):
        return length
    counts = add(*(np.asarray(each, np.float32) for each in present))
    return min(math.ceil(np.max(counts, initial=1)), length)


def _compute_term_norm(
    add: Callable[..., Array], factors: list[Array], sizes: Array, length: int
) -> Array | None:
    """Computes the root sum of squares of a long sum's terms. It overwrites `factors`."""
    tops = [float(each.max(initial=0)) for each in factors] if length > LONG else [0.0]
    if not all(0 < top < np.inf for top in tops):
        return None
    for each, top in zip(factors, tops, strict=True):
        each /= top  # so that no square overflows
        each *= each
    norm = np.sqrt(add(*factors), out=np.empty_like(sizes))
    for top in tops:
        norm *= top
    return np.asarray(np.fmax(norm, sizes / length**0.5, out=norm))  # where squares underflow


def _with_tf32_error(x: Bounded) -> Bounded:
    """Adds the error of cutting x to TF32.

    Libraries round to it, and a kernel that hands f32 to the matrix unit has it truncated.
    """
    ulp = binade(x.value, F32.smallest_normal) * _TF32_EPSILON
    ulp = np.where(np.isfinite(x.value) & ((x.value % ulp != 0) | (x.radius > 0)), ulp, 0)
    if not ulp.any():
        return x
    # Truncation loses half an ulp on average.
    return with_error(x, Error(ulp, ulp * (UNIFORM / 2), ulp * (1 / SIGMAS)))


def _has_unknown(x: Bounded) -> bool:
    return bool(x.error and not x.error.widest < math.inf and np.isinf(x.error.radius).any())


def _broadcast_finite(part: Array, x: Bounded) -> Array:
    """Broadcasts an error's array to x, without the infinities that `with_unknown` accounts for."""
    finite = part if part.max(initial=0) < math.inf else _keep_finite(part)
    return broadcast_part(np.asarray(finite, np.float64), x.shape)


def _keep_finite(array: Array) -> Array:
    return array if (finite := np.isfinite(array)).all() else np.where(finite, array, 0)


def _propagate_through_dot(dot: Bilinear, x: Bounded, w: Bounded, reuse: int) -> list[Error]:
    """Gives the error that dot(x, w) has from that of x, which `reuse` such products read."""
    if x.error is None:
        return []
    if max(x.size, w.size) > MANY and not (has_f64_range(x.dtype) or has_f64_range(w.dtype)):
        error = _propagate_in_f32(dot, x, w, reuse)
        if error:
            return [error]
    return [
        _propagate(dot, x, w, reuse, _broadcast_finite, _keep_finite(w.value), _broadcast_finite)
    ]


def _propagate_in_f32(dot: Bilinear, x: Bounded, w: Bounded, reuse: int) -> Error | None:
    """With both factors scaled to at most 1. It gives None if their sizes differ too widely."""
    assert x.error
    weights = np.array(w.value, np.float32)
    if not (x.size and w.size):
        return None
    of_x = x.error.widest
    of_w = float(max(weights.max(), -weights.min()) + (w.error.widest if w.error else 0))
    if not (1e-18 < of_x < 1e12 and 1e-12 < of_w < 1e12):
        return None

    def scale(top: float, part: Array, like: Bounded) -> Array:
        scaled = np.asarray(np.multiply(part, 1 / top, dtype=np.float32))
        return broadcast_part(scaled.clip(_FLOOR, 1e6, out=scaled), like.shape)

    weights *= 1 / of_w
    error = _propagate(dot, x, w, reuse, partial(scale, of_x), weights, partial(scale, of_w))
    if not error.radius.min() > _FLOOR * 2**16:  # the floor may count
        return None
    return error.map(lambda part: part if is_zero(part) else part * (of_x * of_w))


def _propagate(
    dot: Bilinear,
    x: Bounded,
    w: Bounded,
    reuse: int,
    of_x: Callable[[Array, Bounded], Array],
    weights: Array,
    of_w: Callable[[Array, Bounded], Array],
) -> Error:
    """`of_x` and `of_w` make a factor of a part of that operand's error."""
    assert x.error
    sizes, squares = np.abs(weights), weights * weights
    if w.error:
        sizes = sizes + of_w(w.error.radius, w)
        squares = squares + of_w(add_in_quadrature(w.error.scatter, w.error.drift), w) ** 2
    radius = dot(of_x(x.error.radius, x), sizes)
    independent = shared = np.zeros((), weights.dtype)
    if not is_zero(x.error.scatter):
        variance = dot(of_x(x.error.scatter, x) ** 2, squares)
        # The more alike the weights are, the more alike are the errors of different results.
        power = squares.sum()
        alike = min(weights.sum() ** 2 / (power * weights.size), 1) if power else 0
        independent, shared = (1 - alike) * variance, alike * variance
    if not is_zero(x.error.drift):
        # Shared errors may have one sign (an offset), their values' (a scale), or any.
        drift = of_x(x.error.drift, x)
        offset = dot(drift, weights) ** 2
        other = dot(drift**2, squares)
        if (x.value < 0).any():
            signed = np.copysign(drift, x.value, dtype=drift.dtype)
            other = np.maximum(other, dot(signed, weights) ** 2)
        # An error that a channel shares is still shared after weights that sum to nothing.
        offset = np.maximum(offset, other / 16)
        independent, shared = independent + np.maximum(other - offset, 0), shared + offset
    # A few errors that are spread over many results can be gathered again, as by x·w·wᵀ.
    if (apart := _FAN_OUT * x.size / max(np.size(radius) * reuse, 1)) < 1:
        independent, shared = independent * apart, shared + independent * (1 - apart)
    return limit_radius(Error(radius, np.sqrt(independent), np.sqrt(shared), x.error.sources))


def _compute_integer_dot(
    dot: Bilinear, x: Bounded, w: Bounded, length: int, total: DType, bias: Bounded | None
) -> Bounded:
    a, b = (each.value.astype(np.float64) for each in (x, w))
    if length * np.abs(a).max(initial=0) * np.abs(b).max(initial=0) < 2.0**53:
        value = np.asarray(dot(a, b)).astype(np.int64)  # exact, and through BLAS
    else:
        value = np.asarray(dot(x.value.astype(np.int64), w.value.astype(np.int64)))
    y = Bounded(value.astype(total.numpy) + (bias.value if bias else 0), total)
    if not (x.error or w.error or (bias and bias.error)):
        return y
    a, b = np.abs(a), np.abs(b)
    reach = dot(a + np.fmin(x.radius, 1e30), b + np.fmin(w.radius, 1e30)) - dot(a, b)
    return Bounded(y.value, total, make_error(reach + (bias.radius if bias else 0)))
