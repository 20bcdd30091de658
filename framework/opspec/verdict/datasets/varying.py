"""Which inputs may get other data, within what range, and the ways to vary one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.verdict.datasets import drawing
from opspec.verdict.datasets.drawing import Draw, DrawnSource
from opspec.verdict.semantics import find_semantics
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import DType

_MOST_BITS = 24  # that data grows by. Much more could overflow inside an op, unseen
_OUTLIER_STEP = 59  # rare enough to stay beyond 6 deviations, and often enough to count as a side


@dataclass(frozen=True)
class Range:
    """What the spec lets an input hold."""

    low: float
    high: float
    is_whole: bool
    is_stated: bool  # if not, it is the dtype's

    def holds(self, value: float) -> bool:
        if not math.isfinite(value):
            return not (self.is_stated or self.is_whole)
        return max(self.low, -(2**53)) <= value <= min(self.high, 2**53)

    def clip(self, values: Array) -> Array:
        clipped = np.clip(np.rint(values) if self.is_whole else values, self.low, self.high)
        return np.where(np.isinf(values), values, clipped) if self.holds(math.inf) else clipped


def find_free_inputs(program: Program) -> dict[str, Range]:
    """The inputs whose values were left to chance, each with the range that it must keep."""
    chosen_by_us = find_semantics(program).unstated_inputs
    free = {}
    for ref in program.graph.inputs:
        source, dtype = program.sources[ref.name], ref.type.dtype
        if dtype.is_storage or not ref.type.size:
            continue
        if source.generator in ("default", "normal") or ref.name in chosen_by_us:
            free[ref.name] = Range(dtype.lowest, dtype.highest, not dtype.is_float, False)
        elif source.generator in ("uniform", "integers"):
            low, high = source.arguments
            if source.generator == "uniform" and not dtype.is_float:  # drawn, and rounded down
                low, high = math.floor(low), math.ceil(high) - 1
            low, high = max(low, dtype.lowest), min(high, dtype.highest)
            if low < high:
                is_whole = source.generator == "integers" or not dtype.is_float
                free[ref.name] = Range(low, high, is_whole, True)
    return free


def confine(source: DrawnSource, range_: Range) -> DrawnSource:
    """The same kind of data, inside a stated range."""
    if not range_.is_stated:
        return source
    return drawing.make_source(
        source.generator, source.type, _draw_folded, range_, *source.arguments
    )


def _draw_folded(
    random: Generator, shape: Shape, range_: Range, draw: Draw, *arguments: Any
) -> Array:
    """What is outside is moved in by a whole number if there is room, so that halves stay so."""
    values, width = draw(random, shape, *arguments).astype(np.float64), range_.high - range_.low
    folded = range_.low + (values - range_.low) % (math.floor(width) or width)
    return range_.clip(np.where((values < range_.low) | (values > range_.high), folded, values))


Change = Callable[[Array, float], Array]


@dataclass(frozen=True, repr=False)
class ChangedSource(Source):
    """Another draw from a source, with a change. Its `arguments` are the source, the range, the
    change and its amount."""

    def array(self, name: str, seed: int) -> Array:
        return self.apply_change(redraw(self.arguments[0], name, seed))

    def apply_change(self, drawn: Array) -> Array:
        _, range_, change, amount = self.arguments
        return np.asarray(nearest(range_.clip(change(drawn, amount)), self.type.dtype), order="C")


def change_source(source: Source, range_: Range, change: Change, amount: float) -> ChangedSource:
    return ChangedSource("changed", source.type, (source, range_, change, amount))


@dataclass(frozen=True, repr=False)
class AlikeSource(Source):
    """Much like another tensor, row by row. Its `arguments` are its own source and range, the
    other's name and source, a factor for the other's values, and one for its own."""

    def array(self, name: str, seed: int) -> Array:
        source, range_, other, its_source, factor, noise = self.arguments
        own, model = redraw(source, name, seed), its_source.array(other, seed).astype(np.float64)
        if model.shape[-1] == own.shape[-1]:
            model = np.resize(model, own.shape)
        elif model.shape[-2:-1] == own.shape[-1:]:  # as in `own @ model`
            model = np.resize(model.mT, own.shape)
        else:
            model = np.resize(model, own.mT.shape).mT
        values = factor * model + noise * own * (_measure_size(model) / _measure_size(own))
        return np.asarray(nearest(range_.clip(values), self.type.dtype), order="C")


def can_be_alike(a: TensorType, b: TensorType) -> bool:
    """Whether the rows of one are as long as the rows or the columns of the other."""
    if not (a.dtype.is_float and b.dtype.is_float and a.rank and b.rank and a.size and b.size):
        return False
    return a.shape[-1] in b.shape[-2:] or b.shape[-1] in a.shape[-2:]


def redraw(source: Source, name: str, seed: int) -> Array:
    """Other values than the given ones, so that a kernel which returns its last result fails."""
    return source.array(f"{name}'", seed).astype(np.float64)


def scale_up(values: Array, bits: float) -> Array:
    return np.asarray(values * 2.0**bits)


def scale_down(values: Array, bits: float) -> Array:
    return np.asarray(values * 2.0**-bits)


def _measure_size(values: Array) -> float:
    """The power of two nearest to their mean size."""
    return 2.0 ** round(math.log2(float(np.abs(values).mean()) or 1))


def make_positive(values: Array, bits: float) -> Array:
    return np.asarray((np.abs(values) + _measure_size(values)) * 2.0 ** (bits - 1))


def make_negative(values: Array, bits: float) -> Array:
    return -make_positive(values, bits)


def shift_up(values: Array, bits: float) -> Array:
    return np.asarray(values + _measure_size(values) * 2.0**bits)


def narrow_around(values: Array, bits: float) -> Array:
    """Shrinks the spread, where a stated range leaves no room to move the mean out."""
    return np.asarray(np.abs(values).max() / 2 + values * 2.0**-bits)


def put_edge(values: Array, edge: float) -> Array:
    """Every third element is the edge, from the first on."""
    values = values.copy()
    values.flat[::3] = edge
    return values


def put_outliers(values: Array, bits: float) -> Array:
    """A norm undoes a scale and a shift, but not one large value in a row."""
    values = values.copy()
    values.flat[::_OUTLIER_STEP] = _measure_size(values) * 2.0**bits
    return values


def put_zeros(values: Array, step: float) -> Array:
    """Zeroes one in `step` of the slices along the first axis, so that rows have no norm."""
    zeroed = np.atleast_1d(values.squeeze()).copy()
    zeroed[:: int(step)] = 0
    return zeroed.reshape(values.shape)


def snap_to_grid(values: Array, exponent: float) -> Array:
    """Multiples of a power of two, whose products with round numbers are exact, and often ties."""
    step = 2.0**exponent
    return np.asarray(np.rint(values * max(1 / step, 2 / _measure_size(values))) * step)


def snap_to_powers(values: Array, _: float) -> Array:
    """Powers of two, which as scales neither make nor hide a tie."""
    return np.asarray(
        np.copysign(2.0 ** np.floor(np.log2(np.abs(values) + _measure_size(values))), values)
    )


def limit_bits(change: Change, values: Array, dtype: DType) -> int:
    """How far a change may go before the input itself loses its digits."""
    if change is scale_down:
        return min(
            max(int(math.log2(_measure_size(values) / dtype.smallest_normal)) - 4, 0),
            2 * _MOST_BITS,
        )
    if change in (shift_up, narrow_around):
        return min(max(int(-math.log2(dtype.epsilon)) - 1, 0), _MOST_BITS)
    room = math.log2(dtype.highest) - math.log2(float(np.abs(values).max()) or 1)
    return min(max(int(room), 0), _MOST_BITS)


def make_whole_source(source: Source, range_: Range, low: float, high: float) -> Source | None:
    """Whole numbers with both of these ends, as far as the range has any."""
    low, high = math.ceil(max(low, range_.low)), math.floor(min(high, range_.high))
    if low > high or max(-low, high) >= 2**53:
        return None
    return drawing.make_source(f"{low} to {high}", source.type, drawing.draw_steps, low, high)


def make_extreme_sources(
    sources: Mapping[str, Source], free: Mapping[str, Range]
) -> dict[str, Source]:
    """The whole range of each of these integer inputs."""
    return {
        name: drawing.make_source(
            "extremes", sources[name].type, drawing.draw_extremes, each.low, each.high
        )
        for name, each in free.items()
    }
