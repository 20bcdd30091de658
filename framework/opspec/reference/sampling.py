"""A bound that does not grow with depth.

Errors that are carried from node to node grow with every layer, because they cannot be seen to
cancel. So a deep graph is also evaluated several times over, each time with noise of the size of
each node's own error. The spread of those samples is what the errors really come to.
"""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opspec.program.rounding import nearest
from opspec.reference.bounded import UNIFORM, ZERO, Bounded, Error, add_in_quadrature, is_zero
from opspec.reference.gains import estimate_chance_share, measure_gain_share
from opspec.reference.kinds import CANCELLING, MIXING, POLE_FREE, RANKING, can_jump
from opspec.reference.precision import SIGMAS, get_context, has_f64_range, use_context
from opspec_lowering.graph import Array, Node, Ref
from opspec_lowering.graph.dtypes import DType

# Evaluates the node at hand with these operands, by name.
Apply = Callable[[Mapping[str, Bounded]], Sequence[Bounded]]

# Of a drift: what all elements share, and as much again with each value's sign.
_COMMON = 0.25
# How many samples take a jump that is in doubt, so that SIGMAS deviations cover it with room.
_TAKERS = 2
# A probe has found a jump if it moves a result by this many times what the samples explain.
_SURPRISE = 3.0
# The samples disprove a carried deviation if, pooled, they spread this many times as far.
_DISPROOF = 1.25
_LEAST_POOLED = 16  # elements
# However many elements there are, an eighth of a deviation may be a gain that no model has.
_LEAST_GAIN = 1 / SIGMAS**2


class Samples:
    """Each inexact tensor's value on a few imagined devices.

    The first rounds each node's result to nearest, and so shows whatever real roundings have in
    common. The others add noise.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self.held: dict[str, list[Array]] = {}

    def tighten_bounds(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], carried: Sequence[Bounded]
    ) -> list[Bounded]:
        """Takes the samples through the node, and gives its results with what they show."""
        moving = {name: x for name, x in operands.items() if name in self.held}
        random = np.random.default_rng(zlib.crc32(node.results[0].name.encode()))
        exact = {name: dataclasses.replace(x, error=None) for name, x in operands.items()}
        own = apply(exact) if moving else carried
        drawn = [[y.value] * self._count for y in own]
        if moving:
            with use_context(dataclasses.replace(get_context(), values_only=True)):

                def at(values: Mapping[str, Array]) -> list[Array]:
                    moved = {n: dataclasses.replace(exact[n], value=v) for n, v in values.items()}
                    return [y.value for y in apply(exact | moved)]

                runs = [at({n: self.held[n][k] for n in moving}) for k in range(self._count)]
                drawn = [list(each) for each in zip(*runs, strict=True)]
                for probe in map(at, self._make_probes(node, moving)) if can_jump(node.op) else ():
                    for y, samples, there in zip(own, drawn, probe, strict=True):
                        _take_jumps(node, y.value, samples, there, random)
        results = []
        for ref, y, alone, samples in zip(node.results, carried, own, drawn, strict=True):
            if y.error and y.value.size:
                self.held[ref.name] = samples = _add_noise(alone, samples, random)
                if _may_cancel(node, moving):
                    unknown = any(np.isinf(x.radius).any() for x in (alone, *moving.values()))
                    y = _tighten_bound(y, samples, unknown or node.op not in POLE_FREE)
                if _is_gradient_of_shift(node):  # each device gets another's error
                    self.held[ref.name] = [*samples[1:], samples[0]]
            results.append(y)
        return results

    def _make_probes(self, node: Node, moving: Mapping[str, Bounded]) -> Iterator[dict[str, Array]]:
        """Yields operands as far off as a device's can be, in ways that make a result jump."""
        reaches = {
            name: np.fmin(SIGMAS * np.sqrt(_estimate_variance(x, self.held[name])), x.radius)
            for name, x in moving.items()
            if x.dtype.is_float
        }
        for pattern in _list_probe_patterns(node, {name: moving[name].value for name in reaches}):
            for side in (1, -1):
                yield {n: moving[n].value + reaches[n] * (side * pattern[n]) for n in reaches}

    def limit_typical_share(self, ref: Ref, y: Bounded) -> float | None:
        """Gives the most that the RMS of a right result's errors may be, each over its radius."""
        judged = np.isfinite(y.radius) & (y.radius > 0) & np.isfinite(y.value)
        if ref.name not in self.held or not y.dtype.is_float or np.count_nonzero(judged) < 256:
            return None
        value, radius = y.value[judged], y.radius[judged]
        shares = [
            math.sqrt(np.mean(np.square((sample[judged] - value) / radius)))
            for sample in self.held[ref.name]
        ]
        # Twice the mean, as a rounding is at most √3 deviations even if all elements share it.
        limit = 2 * float(np.mean(shares)) + SIGMAS * float(np.std(shares))
        return limit if 0 < limit < 1 else None

    def limit_gain_share(self, ref: Ref, y: Bounded) -> float | None:
        """Gives the most of that RMS that may lie along the values, as the errors of a gain do."""
        if ref.name not in self.held or not y.dtype.is_float:
            return None
        samples = self.held[ref.name]
        total = float(
            np.mean([measure_gain_share(sample, y.value, y.radius) ** 2 for sample in samples])
        )
        chance = estimate_chance_share(_estimate_variance(y, samples), y.value, y.radius) ** 2
        # The rest is from drifts. The samples take only a part of each as a gain, and it may be one
        # in full.
        return SIGMAS * math.sqrt(chance + 4 * max(total - chance, 0)) + _LEAST_GAIN


def _is_gradient_of_shift(node: Node) -> bool:
    """Whether the node sums up the gradient of the m in x - m.

    Where m is the maximum or the mean of x, that sum goes back into the gradient of x and cancels
    errors there. A kernel that knows which part of it is zero leaves that out, and keeps them.
    """
    return node.op == "reduce_sum" and node.step is not None and node.step.op == "subtract"


def _may_cancel(node: Node, moving: Mapping[str, Bounded]) -> bool:
    """Whether the operands' errors may cancel in this node.

    Elsewhere the carried bound is as good as the samples, and knows the ends of a curve better.
    """
    return bool(moving) and (node.op in MIXING or (node.op in CANCELLING and len(moving) > 1))


def _list_probe_patterns(
    node: Node, values: Mapping[str, Array]
) -> Iterator[dict[str, Array | float]]:
    """Yields the directions in which to move the operands, to make the result jump."""
    if node.op in RANKING:
        # Two values close in on each other, so each needs less of its reach.
        for name, value in values.items():
            axis = node.arguments["axis"]
            places = np.argsort(np.argsort(value, axis), axis).reshape(value.shape)
            for bit in range(3):
                yield {name: (1 - 2 * (places >> bit & 1)) * math.sqrt(0.5)}
    elif values:
        yield dict.fromkeys(values, 1.0)
        if len(values) > 1:
            yield {name: -1.0 if position else 1.0 for position, name in enumerate(values)}


def _take_jumps(
    node: Node, value: Array, samples: list[Array], there: Array, random: np.random.Generator
) -> None:
    """Makes some samples take each jump that a probe found and that too few took by chance."""
    if node.op in ("top_k", "sort", "argsort", "hardmax"):  # a line's choices go together
        axis = node.arguments["axis"]
        is_choice = value.dtype.kind != "f" or node.op == "hardmax"
        taken = sum((sample == there).all(axis, keepdims=True) for sample in samples)
        missed = (there != value).any(axis, keepdims=True) & (taken < _TAKERS) & is_choice
    elif node.op in RANKING:
        missed = (there != value) & (sum(sample == there for sample in samples) < _TAKERS)
    else:
        gap = np.abs(there * 1.0 - value)
        far = sum(np.abs(sample * 1.0 - value) * (_SURPRISE * SIGMAS) > gap for sample in samples)
        missed = np.isfinite(gap) & (gap > 0) & (far < _TAKERS)
    if missed.any():
        _force_on_samples(samples, missed, there, random)


def _force_on_samples(
    samples: list[Array], where: Array, there: Array, random: np.random.Generator
) -> None:
    """Gives two samples, chosen at random, the value `there` at each marked element."""
    first = random.integers(1, len(samples), where.shape, np.int8)
    apart = random.integers(1, len(samples) - 1, where.shape, np.int8)
    second = 1 + (first - 1 + apart) % (len(samples) - 1)
    for number in range(1, len(samples)):
        if (chosen := where & ((first == number) | (second == number))).any():
            samples[number] = np.where(chosen, there, samples[number])


def _add_noise(own: Bounded, samples: list[Array], random: np.random.Generator) -> list[Array]:
    """Adds noise of the size of the node's own roundings to its samples."""
    if not own.dtype.is_float:
        if own.error:
            reach = np.where(np.isfinite(own.radius), np.floor(own.radius), 0)
            for side in (1, -1):
                there = np.clip(own.value + side * reach, own.dtype.lowest, own.dtype.highest)
                _force_on_samples(samples, reach > 0, there.astype(own.value.dtype), random)
        return samples
    if own.error:
        noises = _draw_noises(own, len(samples), random)
        noisy = (s + noise for s, noise in zip(samples[1:], noises, strict=True))
        samples = [_round_to_dtype(samples[0], own.dtype), *noisy]
    # The carried bound accounts for a result that is not finite, or that may not be.
    return [np.where(np.isfinite(s - own.value), s, own.value) for s in samples]


def _round_to_dtype(values: Array, dtype: DType) -> Array:
    held = nearest(values, dtype).astype(np.float64)
    is_beyond = has_f64_range(dtype) & (np.abs(values) < dtype.smallest_normal)
    return np.where(np.isfinite(held) & ~is_beyond, held, values)


def _draw_noises(own: Bounded, count: int, random: np.random.Generator) -> Iterator[Array]:
    assert own.error
    kind: Any = np.float64 if has_f64_range(own.dtype) else np.float32
    scatter, drift = (
        np.where(np.isfinite(part), part, 0).astype(kind)
        for part in (own.error.scatter, own.error.drift)
    )
    apart = np.hypot(scatter, drift * kind(math.sqrt(0.5))) / kind(UNIFORM)
    # Equal values round alike, so half of a drift is a function of the value.
    keys = nearest(np.abs(own.value), own.dtype).astype(np.float32).view(np.uint32).reshape(-1)
    keys = (keys ^ keys >> 15) * np.uint32(0x9E3779B1)
    keys ^= keys >> 15
    signed = np.copysign(drift, own.value).astype(kind)
    common = random.normal(size=(count - 1, 2))
    common *= _COMMON / np.sqrt(np.mean(common**2, 0))
    for offset, gain in common.tolist():
        noise = (random.random(own.shape, np.float32) * 2 - 1) * apart
        if not is_zero(own.error.drift):
            factor, shift = random.integers(1 << 32, size=2, dtype=np.uint32)
            by_value = (keys * (factor | 1) + shift).view(np.int32).astype(np.float32)
            by_value *= math.sqrt(0.5) / UNIFORM / 2**31
            noise += signed * (by_value.reshape(own.shape) + gain) + drift * offset
        yield noise


def _estimate_variance(y: Bounded, samples: Sequence[Array]) -> Array:
    value, total = y.value.astype(np.float64, copy=False), np.zeros(y.shape)
    for sample in samples:
        total += np.square(sample - value)
    return np.where(np.isfinite(total), total / len(samples), 0)


def _pool_variance(variance: Array) -> Array:
    """Estimates each element's variance from its row's and its column's.

    A few samples say little about one element alone.
    """
    shape = variance.shape
    width = next(
        (
            n
            for axis in reversed(range(len(shape)))
            if (n := math.prod(shape[axis:])) >= _LEAST_POOLED
        ),
        variance.size,
    )
    table = variance.reshape(-1, width)
    rows = table.mean(1, keepdims=True)
    # Each row by its own scale, so that one which took a jump does not set the pattern.
    live = rows[:, 0] > 0
    columns = (table[live] / rows[live]).mean(0) if np.count_nonzero(live) >= 4 else np.ones(width)
    return np.asarray(rows * columns).reshape(shape)


def _tighten_bound(y: Bounded, samples: Sequence[Array], keeps_unknown: bool) -> Bounded:
    """Replaces a carried bound by what the samples show, which is mostly less."""
    assert y.error
    variance = _estimate_variance(y, samples)
    carried = np.square(add_in_quadrature(y.error.scatter, y.error.drift), dtype=np.float64)
    usable = np.isfinite(carried) & (carried > 0)
    ratio = _pool_variance(np.divide(variance, carried, out=np.zeros(y.shape), where=usable))
    # The carried bound knows which elements have small errors, and the samples how small.
    pooled = np.fmin(_pool_variance(variance), np.where(usable, ratio * carried, np.inf))
    sigma = np.sqrt(np.maximum(variance, pooled))
    # Errors may also be gathered, as by weights that undo an earlier layer's.
    disproved = usable & (ratio > _DISPROOF**2)
    # The squares of errors this small or large are beyond float64, so the samples say nothing.
    kept = (carried < 1e-290) | ~np.isfinite(y.value)
    if keeps_unknown:
        kept |= np.isinf(y.radius)
    radius, scatter, drift = (
        np.where(kept, part, np.fmin(part, limit))
        for part, limit in (
            (y.radius, SIGMAS * sigma),
            (y.error.scatter, sigma),
            (y.error.drift, sigma),
        )
    )
    if disproved.any():
        radius = np.where(disproved, np.fmax(y.radius, SIGMAS * sigma), radius)
        drift = np.where(disproved, sigma, drift)
    scatter = ZERO if is_zero(y.error.scatter) else scatter
    return dataclasses.replace(y, error=Error(radius, scatter, drift, y.error.sources))
