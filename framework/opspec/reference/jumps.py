"""Makes the samples take each jump that a device could take, however unlikely."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.kinds import RANKING
from opspec.reference.noise import estimate_variance
from opspec.reference.precision import SIGMAS
from opspec_lowering.graph import Array, Node

# How many samples take a jump that is in doubt, so that SIGMAS deviations cover it with room.
_TAKERS = 2
# A probe has found a jump if it moves a result by this many times what the samples explain.
_SURPRISE = 3.0


def make_probes(
    node: Node, moving: Mapping[str, Bounded], samples: Mapping[str, Array]
) -> dict[str, Array]:
    """Gives operands side by side, as far off as a device's can be in ways that make a jump."""
    reaches = {
        name: np.fmin(SIGMAS * np.sqrt(estimate_variance(x.value, samples[name])), x.radius)
        for name, x in moving.items()
        if x.dtype.is_float
    }
    patterns = list(_list_probe_patterns(node, {name: moving[name].value for name in reaches}))
    return {
        name: np.stack(
            [moving[name].value + reach * (side * p[name]) for p in patterns for side in (1, -1)]
        )
        for name, reach in reaches.items()
    }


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


def take_jumps(
    node: Node, value: Array, samples: Array, there: Array, random: np.random.Generator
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
        least, far = gap / (_SURPRISE * SIGMAS), np.zeros(gap.shape, np.int8)
        for sample in samples:
            far += np.abs(np.subtract(sample, value, dtype=np.float64)) > least
        missed = np.isfinite(gap) & (gap > 0) & (far < _TAKERS)
    if missed.any():
        force_on_samples(samples, missed, there, random)


def force_on_samples(
    samples: Array, where: Array, there: Array, random: np.random.Generator
) -> None:
    """Gives two samples, chosen at random, the value `there` at each marked element."""
    first = random.integers(1, len(samples), where.shape, np.int8)
    apart = random.integers(1, len(samples) - 1, where.shape, np.int8)
    second = 1 + (first - 1 + apart) % (len(samples) - 1)
    for number in range(1, len(samples)):
        chosen = where & ((first == number) | (second == number))
        np.copyto(samples[number, ...], there, where=chosen)
