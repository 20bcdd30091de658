"""Cuts a chain into its blocks, and puts their results together."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import TypeVar

import numpy as np

from opspec.base.threads import map_on_threads
from opspec.reference.accumulation import is_repetitive
from opspec.reference.axes import (
    cut_band,
    find_axes,
    find_row_stage,
    get_shape,
    is_positional,
    resize_node,
)
from opspec.reference.bounded import (
    F32_ROOM,
    ZERO,
    Accumulator,
    Bounded,
    Error,
    Stored,
    add_in_quadrature,
    is_zero,
    with_radius,
)
from opspec.reference.chains import Chain, cut_step, is_large
from opspec.reference.precision import get_context, get_precision, has_f64_range
from opspec.reference.propagation import with_shared_error
from opspec.reference.sources import Sources, join_sources, make_source
from opspec.reference.steps import Step
from opspec_lowering.graph import Array, Ref

Region = tuple[slice, ...]
_Result = TypeVar("_Result")
# The bytes that all threads' blocks may take together.
_MOST_MEMORY = 640 << 20
# With fewer elements along an axis, a block cannot tell whether they repeat.
_THIN = 4


class Block:
    """One piece along each of a chain's dimensions."""

    def __init__(self, chain: Chain, index: Sequence[int], plans: "_Plans") -> None:
        self.index, self._plans = index, plans
        self._spans = [
            (each, each.cuts[n], each.cuts[n + 1])
            for each, n in zip(chain.dimensions, index, strict=True)
        ]

    def locate(self, x: Ref) -> Region:
        shape = get_shape(x)
        region = [slice(0, extent) for extent in shape]
        for dimension, start, stop in self._spans:
            if (axis := dimension.at[x.name]) is None:
                continue
            if window := dimension.windows.get(x.name):
                unit = window.places // dimension.units
                first, last = window.reach(start * unit, stop * unit)
                region[axis] = slice(max(first, 0), min(last, shape[axis]))
            else:
                unit = shape[axis] // dimension.units
                region[axis] = slice(start * unit, stop * unit)
        return tuple(region)

    def is_first_with(self, x: Ref) -> bool:
        """Whether no block before it has the same piece of x."""
        return not any(start for each, start, _ in self._spans if each.at[x.name] is None)

    def take(self, ref: Ref, x: Bounded) -> Bounded:
        if all(each.at[ref.name] is None for each, _, _ in self._spans):
            return x
        region = self.locate(ref)
        if isinstance(x, Stored) and not x.error:
            return Stored(x.stored[region], x.dtype, is_given=x.is_given)
        error = x.error and x.error.map(
            lambda part: ZERO if is_zero(part) else np.broadcast_to(part, x.shape)[region]
        )
        return Bounded(x.value[region], x.dtype, error, None, x.is_given, x.accumulator)

    def resize(self, step: Step) -> Step:
        node, shares, starts, reuse = step.node, {}, {}, dict[str, int]()
        band: tuple[int, ...] = ()
        for dimension, start, stop in self._spans:
            if (axis := dimension.at[node.results[0].name]) is None:
                continue
            if any(each.result == axis and each.windows for each in step.axes):
                run = self.locate(node.results[0])[axis]
                band = run.start, run.stop
            else:
                shares[axis] = stop - start, dimension.units
            if is_positional(node, axis):
                starts[axis] = self.locate(node.results[0])[axis].start
            for name in {x.name for x in step.operands if dimension.at[x.name] is None}:
                reuse[name] = reuse.get(name, 1) * round(dimension.units / (stop - start))
        source, resized = self._plans[step]
        if (key := (*shares.values(), *starts.values(), *band)) not in resized:
            node = cut_band(node, *band) if band else node
            node = resize_node(node, {n: Fraction(*share) for n, share in shares.items()}, starts)
            resized[key] = dataclasses.replace(step, node=node, reuse=reuse, source=source)
        return resized[key]


# For each step: the source of its roundings, and its forms in blocks of each size.
_Plans = Mapping[Step, tuple[Sources, dict[object, Step]]]


def map_blocks(function: Callable[[Block], _Result], chain: Chain) -> list[_Result]:
    plans: _Plans = {step: (make_source(), {}) for step in chain.steps}
    indices = itertools.product(*(range(each.parts) for each in chain.dimensions))
    blocks = [Block(chain, index, plans) for index in indices]
    _raise_trim_threshold()
    return map_on_threads(function, blocks, max(_MOST_MEMORY // max(chain.memory, 1), 1))


@cache
def _raise_trim_threshold() -> None:
    """Else each of a block's arrays would be mapped and faulted in anew.

    glibc keeps freed memory up to twice the largest array that was freed, if that is under 32 MiB.
    """
    np.empty(31 << 20, np.uint8)


def apply_in_blocks(
    step: Step, reads: Mapping[str, Bounded], operands: Mapping[str, Bounded]
) -> Sequence[Bounded]:
    """Applies one step to whole operands, which may be longer than its own along a free axis."""
    step = _fit_step(step, operands)
    if step.source or not is_large(step):  # it may be in a block already
        return step.apply(reads, operands)
    if stage := find_row_stage(step.node):
        rows = list(apply_in_blocks(dataclasses.replace(step, node=stage), reads, operands))
        node = dataclasses.replace(step.node, arguments={**step.node.arguments, "rows": rows})
        return dataclasses.replace(step, node=node).apply(reads, operands)
    narrow = [name for name, x in operands.items() if not x.error]
    if not (chain := cut_step(step, narrow)).dimensions:
        return step.apply(reads, operands)
    wholes = [Whole(y) for y in step.node.results]

    def apply(block: Block) -> None:
        pieces = block.resize(step).apply(
            {x.name: block.take(x, reads[x.name]) for x in step.reads if x.name in reads},
            {x.name: block.take(x, operands[x.name]) for x in step.operands},
        )
        for ref, whole, y in zip(step.node.results, wholes, pieces, strict=True):
            whole.put(block.locate(ref), y)

    reads = {} if get_context().values_only else reads
    map_blocks(apply, chain)
    return [whole.join() for whole in wholes]


def _fit_step(step: Step, operands: Mapping[str, Bounded]) -> Step:
    shapes = {x.name: x.type.shape for x in step.operands}
    if all(x.shape == shapes[name] for name, x in operands.items()):
        return step
    shares = {
        axis.result: Fraction(operands[name].shape[at], int(shapes[name][at]))
        for axis in find_axes(step.node)
        for name, at in axis.operands.items()
        if name in operands and operands[name].shape[at] != shapes[name][at]
    }
    return dataclasses.replace(step, node=resize_node(step.node, shares))


class Whole:
    """A tensor that blocks fill in, from any thread."""

    def __init__(self, ref: Ref, is_read: bool = True) -> None:
        """If no node reads it, its two deviations are kept as one."""
        self._dtype, self._is_read, shape = ref.type.dtype, is_read, get_shape(ref)
        self._value = np.empty(shape, Bounded(ZERO, self._dtype).value.dtype)
        is_wide = not self._dtype.is_float or has_f64_range(self._dtype)
        # The pages of one that stays zero are never touched.
        self._parts = [np.zeros(shape, np.float64 if is_wide else np.float32) for _ in range(3)]
        self._is_used = [False] * 3
        self._vast: list[tuple[int, Region, Array]] = []  # the pieces that f32 cannot hold
        self._sources: set[Sources] = set()
        self._accumulators: set[Accumulator | None] = set()
        self._is_given, self._is_thin = True, False

    def put(self, region: Region, y: Bounded) -> None:
        self._value[region] = y.value
        self._accumulators.add(y.accumulator)
        if not y.is_given:
            self._is_given = False
        if not (error := y.error):
            return
        self._sources.add(error.sources)
        if any(n < min(_THIN, whole) for n, whole in zip(y.shape, self._value.shape, strict=True)):
            self._is_thin = True
        parts = [error.radius, error.scatter, error.drift]
        if not self._is_read:
            parts[1:] = ZERO, add_in_quadrature(error.scatter, error.drift)
        for number, (whole, part) in enumerate(zip(self._parts, parts, strict=True)):
            if not is_zero(part):
                self._is_used[number] = True
                whole[region] = part
                if whole.itemsize < part.itemsize and _is_vast(part):
                    self._vast.append((number, region, part))

    def join(self) -> Bounded:
        for number, region, part in self._vast:
            self._parts[number] = np.asarray(self._parts[number], np.float64)
            self._parts[number][region] = part
        pairs = zip(self._parts, self._is_used, strict=True)
        radius, scatter, drift = (part if is_used else ZERO for part, is_used in pairs)
        sources = join_sources(self._sources)
        error = Error(radius, scatter, drift, sources) if self._sources else None
        y = Bounded(self._value, self._dtype, error, is_given=self._is_given)
        is_doubtful = self._is_thin and y.dtype.is_float
        if is_doubtful and is_repetitive(y.value, y.dtype, 2 * y.dtype.epsilon):
            y = with_shared_error(y)
        return self._join_sums(y) if any(self._accumulators) else y

    def _join_sums(self, y: Bounded) -> Bounded:
        """Gives the tensor an accumulator that loses as much as any block's."""
        sums = [each for each in self._accumulators if each]
        most = max(each.exact_up_to for each in sums)
        if most and not all(each.exact_up_to or not y.error for each in sums):
            # This much is lost where whole terms are added to a fraction.
            lost = 2 * most * get_precision(sums[0].dtype).unit_roundoff
            y, most = with_radius(y, np.array(lost)), 0.0
        accumulator = Accumulator(
            sums[0].dtype,
            max(each.length for each in sums),
            any(each.alike for each in sums),
            any(each.truncates for each in sums),
            most,
        )
        return dataclasses.replace(y, accumulator=accumulator)


def _is_vast(part: Array) -> bool:
    return not part.max() < F32_ROOM and bool(((part > F32_ROOM) & (part < math.inf)).any())
