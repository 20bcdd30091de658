"""A tensor's true value, and how far from it a correct device may be."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from opspec.program.rounding import binade, nearest
from opspec.reference.precision import (
    SIGMAS,
    get_context,
    get_precision,
    has_f64_range,
    may_truncate,
)
from opspec.reference.sources import NO_SOURCES, Sources, make_source
from opspec.reference.ties import Ties
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BF16, F16, F32, F64, DType

ZERO = np.zeros(())
# The standard deviation of an error that is spread evenly over [-1, 1].
UNIFORM = 1 / math.sqrt(3)
_CHUNK = 1 << 15
# With more elements, it pays to look whether all are ordinary, and then to take a shorter way.
MANY = 1 << 14
# Between one elementwise rounding and those before it. Adding one constant again and again
# repeats one error, and with this much SIGMAS deviations cover a chain of any length.
_CORRELATION = 0.25
# Errors are held in f32, and these keep them clear of its ends.
F32_ROOM = 1e37
_LOWEST_BINADE = 2.0**-122
# A function's own inaccuracy, in ulps and in absolute terms.
_Budget = tuple[Array, Array]


@dataclass(frozen=True)
class Error:
    """How far each element of a correct result may be from the true value.

    Each array broadcasts to the value's shape.
    """

    # The device is within this of the value. Infinite where nothing is known, not even NaN.
    radius: Array
    # The standard deviation of the part that is independent from element to element, and of
    # the part that many elements may share. A sum averages the first away, but not the second.
    scatter: Array
    drift: Array
    # The roundings that it comes from. Errors with a source in common may add up in full.
    sources: Sources = field(default_factory=make_source)

    @property
    def widest(self) -> float:
        """The largest radius, or NaN if one is. It is measured once."""
        if "_widest" not in vars(self):  # `cached_property` would have one lock for all threads
            vars(self)["_widest"] = float(self.radius.max(initial=0))
        return float(vars(self)["_widest"])

    def map(self, change: Callable[[Array], Array]) -> "Error":
        """Applies a function to the radius and to both deviations."""
        return Error(change(self.radius), change(self.scatter), change(self.drift), self.sources)


@dataclass(frozen=True)
class Accumulator:
    """How a sum was added up, for the ops that a kernel may fuse into it."""

    dtype: DType
    length: int
    alike: bool = False  # whether its terms repeat, and so round alike
    truncates: bool = False  # as matrix units do
    exact_up_to: float = 0.0  # of a sum of whole numbers: no partial sum is larger


@dataclass(frozen=True)
class Bounded:
    """A tensor's true value, with the error that a correct kernel may have in it."""

    value: Array  # float64 for every float dtype, else the dtype itself, in a byte at least
    dtype: DType
    error: Error | None = None
    # For a choice among near-ties. It judges an output; later ops drop it.
    ties: Ties | None = None
    # Whether these are the case's own data, at most moved. A computed zero may have either sign.
    is_given: bool = False
    # Of a sum. What is added to it next may have been in the accumulator from the start.
    accumulator: Accumulator | None = None

    def __post_init__(self) -> None:
        held = np.float64 if self.dtype.is_float else self.dtype.working.numpy
        object.__setattr__(self, "value", np.asarray(self.value, held))

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def radius(self) -> Array:
        return broadcast_part(self.error.radius if self.error else ZERO, self.shape)

    def measure(self, figure: Callable[[Array], float], of: Array | None = None) -> float:
        """Takes a figure of the values once, however many ask for it. `of` is a form of them."""
        figures: dict[object, float] = vars(self).setdefault("_figures", {})
        if figure not in figures:
            figures[figure] = figure(self.value if of is None else of)
        return figures[figure]


class Stored(Bounded):
    """Data that stays in the dtype that it came in, until its `value` is read."""

    stored: Array

    def __post_init__(self) -> None:
        vars(self)["stored"] = np.asarray(vars(self).pop("value"))

    def __getattr__(self, name: str) -> Any:  # `cached_property` would have one lock for all
        if name != "value":
            raise AttributeError(name)
        return vars(self).setdefault(name, Bounded(self.stored, self.dtype).value)

    @property
    def shape(self) -> Shape:
        return self.stored.shape


def make_given(data: Array, dtype: DType) -> Bounded:
    """Makes a tensor of the case's own data."""
    return (Stored if data.size > MANY else Bounded)(data, dtype, is_given=True)


def make_error(radius: Array) -> Error:
    """Makes an error of which only the radius is known. Elements may share all of it."""
    kind = np.float32 if np.size(radius) > MANY and radius.dtype == np.float32 else np.float64
    return Error(np.asarray(radius, kind), ZERO, np.asarray(radius * UNIFORM, kind))


def with_unknown(x: Bounded, where: Array) -> Bounded:
    """Gives x with any result allowed, even NaN, at the elements that `where` marks."""
    return with_radius(x, np.where(where, np.inf, 0.0)) if np.any(where) else x


def with_error(x: Bounded, error: Error) -> Bounded:
    """Gives x with this error added to its own."""
    if get_context().values_only:
        return x
    total = add_errors([x.error, error]) if x.error else error
    return Bounded(x.value, x.dtype, total, accumulator=x.accumulator)


def with_radius(x: Bounded, radius: Array) -> Bounded:
    """Gives x with an error added of which only the radius is known."""
    return with_error(x, make_error(radius))


def abs_or_zero(values: Array) -> Array:
    """Gives each element's magnitude, with 0 for NaN and Inf."""
    sizes = np.abs(values)
    if np.size(sizes) > MANY and sizes.dtype.kind == "f" and sizes.max() < math.inf:
        return np.asarray(sizes)
    return np.where(np.isfinite(values), sizes, 0)


def has_f32_errors(x: Bounded) -> bool:
    """Whether it pays to work out errors of x in f32, where they turn out to fit."""
    return x.dtype.is_float and x.size > MANY and not has_f64_range(x.dtype)


def measure_sizes(x: Bounded) -> Array:
    """Gives each element's magnitude, to as many digits as an error needs."""
    if has_f32_errors(x) and (sizes := np.abs(x.value, dtype=np.float32)).max() < F32_ROOM:
        return np.asarray(sizes)
    return np.asarray(np.abs(x.value, dtype=np.float64))


def broadcast_part(part: Array, shape: Shape) -> Array:
    """As `np.broadcast_to`, which takes ten times as long for the usual parts of an error."""
    if not isinstance(part, np.ndarray) or (part.ndim and part.shape != shape):
        return np.broadcast_to(part, shape)
    view = part.view() if part.ndim else np.ndarray(shape, part.dtype, part, 0, (0,) * len(shape))
    view.setflags(write=False)
    return view


def is_zero(array: Array) -> bool:
    """Whether an error's array is known to be zero without looking at every element."""
    return not any(array.strides) and not (array.size and array.item(0))


def add_in_quadrature(a: Array, b: Array) -> Array:
    """Gives the standard deviation of the sum of two independent errors."""
    if is_zero(a) or is_zero(b):
        return a if is_zero(b) else b
    if max(a.size, b.size) <= MANY:
        return np.asarray(np.hypot(a, b))
    # np.hypot is slow, so it is left for squares that are beyond float64.
    kind = np.result_type(a, b)
    for wide in (np.float32, np.float64) if kind == np.float32 else (np.float64,):
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            squares = _add_onto(np.square(a, dtype=wide), np.square(b, dtype=wide))
            break
    else:
        return np.asarray(np.hypot(a, b))
    roots = squares if wide == kind else np.empty(squares.shape, kind)
    return np.asarray(np.sqrt(squares, out=roots))


def _add_onto(a: Array, b: Array) -> Array:
    """It may overwrite a. So would `+`, but only after a slow look at its callers."""
    return np.asarray(np.add(a, b, out=a if (a.shape, a.dtype) == (b.shape, b.dtype) else None))


def add_errors(errors: Sequence[Error]) -> Error:
    """Gives the error of a sum of terms that have these errors."""
    if any(each.radius.size > MANY and each.radius.itemsize == 4 for each in errors):
        errors = [each.map(_narrow_part) for each in errors]
    total = errors[0]
    for error in errors[1:]:
        radius, sources = total.radius + error.radius, total.sources | error.sources
        if total.sources.isdisjoint(error.sources):
            parts = (
                add_in_quadrature(total.scatter, error.scatter),
                add_in_quadrature(total.drift, error.drift),
            )
            total = limit_radius(Error(radius, *parts, sources))
        else:
            total = Error(radius, total.scatter + error.scatter, total.drift + error.drift, sources)
    return total


def _narrow_part(part: Array) -> Array:
    """Gives a part of an error in f32 if it fits, so that it does not widen a larger one."""
    if part.itemsize == 4 or is_zero(part) or not part.max() < F32_ROOM:
        return part
    return np.asarray(part, np.float32)


def limit_radius(error: Error) -> Error:
    """Cuts an error's worst-case radius down to `SIGMAS` standard deviations."""
    likely = SIGMAS * add_in_quadrature(error.scatter, error.drift)
    return dataclasses.replace(error, radius=np.asarray(np.fmin(error.radius, likely)))


def make_constant(number: float, dtype: DType) -> Bounded:
    """Makes a tensor of an op's attribute, with the error of holding it in `dtype`."""
    value = np.array(number, np.float64 if dtype.is_float else dtype.numpy)
    held = (
        not dtype.is_float
        or nearest(value, get_context().step_dtype or dtype).astype(np.float64) == value
    )
    return Bounded(value, dtype) if held else with_rounding_error(Bounded(value, dtype), dtype)


def upcast(x: Bounded) -> Bounded:
    """Gives x in the dtype that composite ops compute in, which is f32 for a narrow float."""
    if x.dtype.bits < 32 and "flush" in get_context().allow:
        x = with_flush_error(x)
    return widen_exactly(x, x.dtype.working)


def widen_exactly(x: Bounded, dtype: DType) -> Bounded:
    """Gives x in a dtype that has all of its values."""
    if isinstance(x, Stored) and not x.error:
        return Stored(x.stored, dtype)
    return Bounded(x.value, dtype, x.error)


def downcast(x: Bounded, dtype: DType) -> Bounded:
    """Gives a composite op's result in `dtype`, with the error of that one rounding."""
    return x if x.dtype == dtype else with_rounding_error(x, dtype)


def with_rounding_error(
    x: Bounded,
    dtype: DType,
    ulps: Array | float = 0.0,
    absolute: Array | float = 0.0,
    independent: bool = False,
) -> Bounded:
    """Gives x in `dtype`, with the error of one rounding to it.

    `ulps` and `absolute` are a function's own inaccuracy on top. The rounding is `independent` if
    it differs from element to element. The value itself is not rounded, so code that fuses the
    rounding away fits too.
    """
    if get_context().values_only:
        return Bounded(x.value, dtype)
    y = _add_rounding(x, dtype, ulps, absolute, independent)
    if (steps := get_context().step_dtype) and dtype == F32:
        return Bounded(y.value, F32, _add_rounding(y, steps, 0.0, 0.0, independent).error)
    return y


def _add_rounding(
    x: Bounded, dtype: DType, ulps: Array | float, absolute: Array | float, independent: bool
) -> Bounded:
    before = x.error or Error(ZERO, ZERO, ZERO, NO_SOURCES)
    budgets = np.asarray(ulps), np.asarray(absolute)
    approximate = any(each.size and (each.item(0) or each.any()) for each in budgets)
    independent = independent and not may_truncate(dtype)  # truncations all lean one way
    old = before.scatter if independent else before.drift
    budget = budgets if approximate else None
    found = has_f32_errors(x) and _round_in_f32(x, dtype, old, budget, independent)
    radius, sigma = found or _round_in_chunks(x, dtype, old, budget, independent)
    if x.error is None and not (radius.size and (radius.item(0) or radius.any())):
        return Bounded(x.value, dtype)
    scatter, drift = (sigma, before.drift) if independent else (before.scatter, sigma)
    return Bounded(x.value, dtype, Error(radius, scatter, drift, before.sources | make_source()))


def _round_in_chunks(
    x: Bounded, dtype: DType, deviation: Array, budget: _Budget | None, independent: bool
) -> tuple[Array, Array]:
    """Gives the radius of x after a rounding, and this deviation of it."""
    value, old_radius, old_sigma, *budgets = (
        broadcast_part(each, x.shape).reshape(-1)
        for each in (x.value, x.radius, deviation, *(budget or ()))
    )
    # An error needs few digits, and these arrays are most of a large case's memory.
    radius, sigma = np.empty((2, value.size), np.float64 if has_f64_range(dtype) else np.float32)
    for start in range(0, value.size, _CHUNK):  # in pieces that stay in the cache
        part = slice(start, start + _CHUNK)
        own_budget = (budgets[0][part], budgets[1][part]) if budget else None
        own = _bound_rounding(value[part], old_radius[part], dtype, own_budget)
        reach = old_radius[part] + own
        if reach.max() > F32_ROOM:  # else it would read as infinite, and any result would pass
            radius, sigma = np.asarray(radius, np.float64), np.asarray(sigma, np.float64)
        radius[part] = reach
        sigma[part] = _add_deviation(
            old_sigma[part], own, independent, partial(_hypot, dtype=dtype)
        )
    return radius.reshape(x.shape), sigma.reshape(x.shape)


def _add_deviation(
    old: Array, own: Array, independent: bool, hypot: Callable[[Array, Array], Array]
) -> Array:
    """Adds to a deviation that of a rounding by up to `own`, which it overwrites."""
    if is_zero(old) or independent:
        own *= UNIFORM
        return own if is_zero(old) else hypot(old, own)
    old = _add_onto(own * (UNIFORM * _CORRELATION), old)
    own *= UNIFORM * math.sqrt(1 - _CORRELATION**2)
    return hypot(old, own)


def _round_in_f32(
    x: Bounded, dtype: DType, deviation: Array, budget: _Budget | None, independent: bool
) -> tuple[Array, Array] | None:
    """As `_round_in_chunks`, several times as fast. It gives None near the end of a range."""
    row, size, odd = get_precision(dtype), np.abs(x.value, dtype=np.float32), None
    radius = np.asarray(x.error.radius if x.error else ZERO, np.float32)
    reach = size + radius
    if not (top := reach.max()) < math.inf:
        odd = ~np.isfinite(x.value)
        np.copyto(reach, radius, where=odd)
        top = reach.max()
    if has_f64_range(dtype) or not top < min(F32_ROOM, dtype.highest):
        return None
    lowest = max(row.smallest_normal, _LOWEST_BINADE)
    own, least = _find_binades(x.value, reach, radius, dtype, lowest, is_plain=budget is None)
    if budget is None:
        own *= row.unit_roundoff * (2 if may_truncate(dtype) else 1)
    else:
        own *= np.asarray(budget[0], np.float32) * (2 * row.unit_roundoff) + row.unit_roundoff
        if not is_zero(budget[1]):
            own += np.asarray(budget[1], np.float32)
    if row.flushes_subnormals and least * row.unit_roundoff < row.smallest_normal:
        is_small = size - radius <= row.smallest_normal
        np.maximum(own, np.float32(row.smallest_normal), out=own, where=is_small)
    if odd is not None:
        own[odd] = 0
    _clear_exact(own, x.value, dtype, (*(budget or ()), radius))
    if budget is not None and not own.max() < F32_ROOM:
        return None
    total = np.add(own, radius, out=size)
    return total, _add_deviation(
        np.asarray(deviation, np.float32), own, independent, add_in_quadrature
    )


def _find_binades(
    value: Array, reach: Array, radius: Array, dtype: DType, lowest: float, is_plain: bool
) -> tuple[Array, float]:
    """Gives the power of two below each `reach`, which is |value| + radius in f32, or `lowest`.

    The second result is no larger than any of them.
    """
    is_coarse = is_plain and dtype.bits < 32
    if is_coarse:  # a power of two rounds on the finer grid below it
        reach *= 1 - 2.0**-24
    powers = (reach.view(np.uint32) & 0xFF << 23).view(np.float32)
    if (least := float(powers.min())) < lowest:
        np.maximum(powers, lowest, out=powers)
    # f32 cannot tell on which side of a power of two these are.
    if not is_coarse and (places := np.flatnonzero(powers == reach)).size:
        edge = np.unravel_index(places, reach.shape)
        exact = np.abs(value[edge]) + np.broadcast_to(radius, reach.shape)[edge]
        powers[edge] = binade(exact * (1 - 2.0**-53) if is_plain else exact, lowest)
    return powers, least / 2


def _clear_exact(own: Array, value: Array, dtype: DType, errors: Sequence[Array]) -> None:
    """Takes a rounding away from the round numbers that have none of these errors."""
    if any(each.min() > 0 for each in errors):
        return
    unmoved = np.asarray(sum(errors[1:], errors[0]) == 0)
    if unmoved.shape == own.shape:
        unmoved &= own > 0
        if np.count_nonzero(unmoved) < own.size // 16:
            places = np.unravel_index(np.flatnonzero(unmoved), own.shape)
            own[places] *= ~is_round_number(value[places], dtype)
            return
    is_exact = is_round_number(value, dtype)
    np.copyto(own, 0, where=is_exact if unmoved.all() else is_exact & unmoved)


def _hypot(a: Array, b: Array, dtype: DType) -> Array:
    """Gives √(a² + b²). np.hypot is slow, so it is used only where the squares may overflow."""
    if has_f64_range(dtype):
        return np.asarray(np.hypot(a, b))
    return np.asarray(np.sqrt(np.square(a, dtype=np.float64) + b * b))


def _bound_rounding(value: Array, radius: Array, dtype: DType, budget: _Budget | None) -> Array:
    """Bounds one rounding of each value, which is already up to `radius` off."""
    row = get_precision(dtype)
    magnitude = np.abs(value)
    reach = magnitude + radius
    if dtype != F64 and budget is None:
        reach *= 1 - 2.0**-53  # a power of two rounds on the finer grid below it
    lowest = max(row.smallest_normal, 0 if has_f64_range(dtype) else _LOWEST_BINADE)
    own: Array = binade(reach, lowest) * row.unit_roundoff
    if budget is not None:
        own = own * (1 + 2 * budget[0]) + budget[1]
    elif may_truncate(dtype):
        own *= 2
    if row.flushes_subnormals:
        # In f64 the reference may itself have rounded up to the smallest normal.
        below = np.less_equal if dtype == F64 else np.less
        small = below(magnitude - radius, row.smallest_normal)
        own[small] = np.maximum(own[small], row.smallest_normal)
    unmoved = radius == 0 if budget is None else (radius == 0) & (budget[0] + budget[1] == 0)
    if unmoved.any():
        own[unmoved & is_round_number(magnitude, dtype)] = 0
    # Attention masks add the lowest float, which absorbs the rest and so cannot overflow.
    if budget is None and (extreme := magnitude == dtype.highest).any():
        own[extreme & (radius < own / 2)] = 0
    own[~np.isfinite(magnitude)] = 0
    own[np.isnan(own)] = np.inf
    return own


def is_round_number(values: Array, dtype: DType) -> Array:
    """Marks the whole numbers and halves that `dtype` holds, and values that fill half its digits.

    Such a result is exact in whatever order it is reached, and every tie of a later rounding is
    one. Other results fit the dtype by chance, and need not in a kernel that reorders its steps.
    """
    size = np.abs(values)
    digits = 1 - round(math.log2(dtype.epsilon))
    spare_bits = np.uint64((1 << 52 - digits // 2) - 1)
    is_short = np.asarray(size).view(np.uint64) & spare_bits == 0
    is_short &= size > max(get_precision(dtype).smallest_normal, dtype.smallest_normal)
    if np.size(size) > MANY and size.max() < min(2.0 ** (digits - 1), dtype.highest):
        size *= 2
        return np.asarray(is_short | (np.rint(size) == size))
    is_whole = (size <= 2.0**digits) & (np.rint(size) == size)
    is_half = (size < 2.0 ** (digits - 1)) & (size - np.floor(size) == 0.5)
    return np.asarray((is_short & (size < dtype.highest)) | is_whole | is_half)


def with_rectified_noise(x: Bounded) -> Bounded:
    """Prepares an operand of a formula that may bend at zero, as abs and a square do.

    Where values are mere noise around zero, the bend gives their errors one sign, so that they no
    longer average away in a sum.
    """
    if x.error is None or is_zero(x.error.scatter) or not x.value.size:
        return x
    scatter = broadcast_part(x.error.scatter, x.shape)
    sample = slice(None, None, x.value.size // 256 | 1)
    if np.mean(np.abs(x.value.flat[sample]) < 2 * scatter.flat[sample]) < 1 / 4:
        return x
    noise = np.abs(x.value) < 2 * scatter
    drift = np.where(noise, add_in_quadrature(scatter, x.error.drift), x.error.drift)
    error = dataclasses.replace(x.error, scatter=np.where(noise, 0, scatter), drift=drift)
    return Bounded(x.value, x.dtype, error)


def with_flush_error(x: Bounded) -> Bounded:
    """Gives an operand of arithmetic the error of reading a subnormal as zero."""
    if (
        not x.dtype.is_float
        or get_context().values_only
        or not get_precision(x.dtype).flushes_subnormals
    ):
        return x
    tiny = get_precision(x.dtype).smallest_normal
    if x.size > MANY:
        if x.error and x.error.radius.min() >= tiny:  # its radius covers that
            return x
        if x.measure(_measure_least, x.stored if isinstance(x, Stored) else x.value) >= tiny:
            return x
    subnormal = (x.value < tiny) & (x.value > -tiny) & (x.value != 0)
    if not subnormal.any():
        return x
    return with_radius(x, np.where(subnormal & (x.radius < tiny), np.abs(x.value), 0))


def _measure_least(stored: Array) -> float:
    """Gives the least magnitude that is not zero, from the bits of an ordinary float. Else 0."""
    if stored.dtype not in (F16.numpy, BF16.numpy, F32.numpy, F64.numpy):
        return 0.0
    codes = stored.view(f"u{stored.itemsize}")
    # Times -2, a code loses its sign, zero stays the lowest, and the others' order is reversed.
    least = -(codes * ~codes.dtype.type(1)).max(keepdims=True)
    return float((least >> 1).view(stored.dtype).item()) or math.inf
