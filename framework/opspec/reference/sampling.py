"""A bound that does not grow with depth.

Errors that are carried from node to node grow with every layer, because they cannot be seen to
cancel. So a deep graph is also evaluated several times over, each time with noise of the size of
each node's own error. The spread of those samples is what the errors really come to.
"""

import copy
import dataclasses
import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from opspec.reference.axes import get_shape
from opspec.reference.blocks import Region
from opspec.reference.bounded import ZERO, Bounded, Error
from opspec.reference.gains import estimate_chance_share, measure_gain_share
from opspec.reference.jumps import force_on_samples, make_probes, take_jumps
from opspec.reference.kinds import CANCELLING, MIXING, POLE_FREE, REARRANGEMENTS, can_jump
from opspec.reference.needs import Need, find_uncarried
from opspec.reference.noise import add_noise, estimate_variance
from opspec.reference.precision import SIGMAS, get_context, get_highest, use_context
from opspec.reference.spread import tighten_bound, with_spread
from opspec.reference.stacking import Apply, apply_to_samples, choose_axis
from opspec.reference.work import count_work
from opspec_lowering.graph import Array, Node, Ref

# A large tensor has more neighbours to pool and less room for samples, and a large graph less time.
_SAMPLES, _FEWER_SAMPLES, _LARGE, _MUCH_WORK = 16, 8, 1 << 23, 1 << 24
# No device is further from zero than this many times the largest sample or value.
_REACH = 1 + 2 * SIGMAS
# Beyond this size and its reciprocal, float64 may not hold the squares of errors.
_MOST_SIZE = 1e100
# However many elements there are, an eighth of a deviation may be a gain that no model has.
_LEAST_GAIN = 1 / SIGMAS**2


class Samples:
    """Each inexact tensor's value on a few imagined devices.

    The first rounds each node's result to nearest, and so shows whatever real roundings have in
    common. The others add noise.
    """

    def __init__(self, count: int, uncarried: Mapping[str, Need] | None = None) -> None:
        """A graph gives its `uncarried` results. Only a graph's nodes declare their free axes."""
        self._count, self._is_graph = count, uncarried is not None
        self._uncarried = uncarried or {}
        self.held: dict[str, Array] = {}  # side by side, on the first axis
        # Of each tensor that has no bound, the largest sample. Its radius only follows from that.
        self._unbounded: dict[str, float] = {}
        self._block: Sequence[int] = ()
        # Of each output: how many elements are judged, and each sample's squared shares of them.
        self._squares: dict[str, tuple[int, Array]] = {}
        self._filled: dict[str, list[Region]] = {}  # the pieces that blocks have given

    def fork(self, block: Sequence[int], regions: Mapping[str, Region]) -> "Samples":
        """Gives the samples of the block at this index, which reads these parts of tensors."""
        samples = copy.copy(self)
        samples.held = {n: self.held[n][:, *regions[n]] for n in regions if n in self.held}
        samples._unbounded, samples._block, samples._squares = {**self._unbounded}, block, {}
        return samples

    def put_piece(self, ref: Ref, region: Region, block: "Samples") -> None:
        """Keeps a block's samples of a result, if it has any. Any thread may call it."""
        if (piece := block.held.get(ref.name)) is not None:
            room = np.empty((self._count, *get_shape(ref)), piece.dtype)
            self.held.setdefault(ref.name, room)[:, *region] = piece
            self._filled.setdefault(ref.name, []).append(region)

    def join_pieces(self, ref: Ref, y: Bounded) -> None:
        """Gives a result's samples its own value wherever a block found it exact."""
        if regions := self._filled.pop(ref.name, None):
            is_exact = np.ones(y.shape, bool)
            for region in regions:
                is_exact[region] = False
            np.copyto(self.held[ref.name], y.value, where=is_exact)

    def evaluate_node(
        self,
        node: Node,
        apply: Apply,
        operands: Mapping[str, Bounded],
        carried: Sequence[Bounded] | None = None,
    ) -> list[Bounded]:
        """Takes the samples through the node, and gives its results with what they show.

        `carried` are its results with carried bounds, if the caller has computed them.
        """
        moving = [name for name in operands if name in self.held]
        if carried is None and not self._can_skip_bounds(node, operands, moving):
            carried = apply(operands := self.restore_bounds(operands))
        if carried and not any(y.error and y.size for y in carried):
            return list(carried)
        exact = {name: _without_error(x) for name, x in operands.items()}
        own = carried if carried and (_only_moves(node) or not moving) else apply(exact)
        drawn = self._propagate(node, apply, exact, {name: operands[name] for name in moving}, own)
        if _only_moves(node) and moving:
            self.held.update(zip((y.name for y in node.results), drawn, strict=True))
            tops = [max(self._unbounded.get(name, math.inf) for name in moving)] * len(own)
        else:
            tops = list(map(partial(self._disturb, node), node.results, own, drawn))
        if carried is None:
            if all(map(_is_far_from_ends, own, tops)):
                return list(map(self._bound_by_samples, node.results, own, tops))
            carried = apply(operands := self.restore_bounds(operands))
        inexact = [operands[name] for name in moving]
        return list(map(partial(self._settle, node, inexact), node.results, carried, own))

    def restore_bounds(self, operands: Mapping[str, Bounded]) -> dict[str, Bounded]:
        """Gives a rough bound to each operand that has none."""
        return {
            name: with_spread(x, self.held[name]) if name in self._unbounded else x
            for name, x in operands.items()
        }

    def _can_skip_bounds(
        self, node: Node, operands: Mapping[str, Bounded], moving: Sequence[str]
    ) -> bool:
        if not (moving and all(y.name in self._uncarried and y.type.size for y in node.results)):
            return False
        bounded = [operands[name] for name in moving if name not in self._unbounded]
        return not any(
            _only_moves(node) or not x.dtype.is_float or _has_unknown(x) for x in bounded
        )

    def _settle(
        self, node: Node, moving: Sequence[Bounded], ref: Ref, y: Bounded, own: Bounded
    ) -> Bounded:
        """Gives a result whose carried bound is put right by its samples."""
        if not (y.error and y.size):
            self.held.pop(ref.name, None)
            return y
        if _may_cancel(node, moving):
            unknown = node.op not in POLE_FREE or any(map(_has_unknown, (own, *moving)))
            y = tighten_bound(y, self.held[ref.name], unknown)
        if _is_gradient_of_shift(node):  # each device gets another's error
            self.held[ref.name] = np.roll(self.held[ref.name], -1, 0)
        return y

    def _bound_by_samples(self, ref: Ref, own: Bounded, top: float) -> Bounded:
        accumulator = own.accumulator and dataclasses.replace(own.accumulator, exact_up_to=0.0)
        limit = np.array(top * _REACH)
        y = Bounded(own.value, own.dtype, Error(limit, ZERO, limit), accumulator=accumulator)
        if self._uncarried[ref.name] == Need.ROUGH:
            return with_spread(y, self.held[ref.name])
        self._unbounded[ref.name] = top
        return y

    def _propagate(
        self,
        node: Node,
        apply: Apply,
        exact: Mapping[str, Bounded],
        moving: Mapping[str, Bounded],
        own: Sequence[Bounded],
    ) -> list[Array]:
        """Gives the samples of the node's results, before its own noise."""
        if not moving:
            return [np.broadcast_to(y.value, (self._count, *y.shape)) for y in own]
        is_empty = not all(x.size for x in (*own, *exact.values()))
        axis = choose_axis(node, exact, [*moving]) if self._is_graph and not is_empty else None
        with use_context(dataclasses.replace(get_context(), values_only=True)):
            drawn = apply_to_samples(apply, exact, {n: self.held[n] for n in moving}, axis)
            if not can_jump(node.op) or node.results[0].name in self._uncarried:
                return drawn
            if not (probes := make_probes(node, moving, self.held)):
                return drawn
            found = apply_to_samples(apply, exact, probes, axis)
        random = np.random.default_rng([_make_seed(node.results[0]), 1, *self._block])
        drawn = [self._make_writable(node, samples) for samples in drawn]
        for y, samples, places in zip(own, drawn, found, strict=True):
            for there in places:
                take_jumps(node, y.value, samples, there, random)
        return drawn

    def _disturb(self, node: Node, ref: Ref, own: Bounded, samples: Array) -> float:
        """Keeps the samples, with the node's own error added. Gives a float's largest magnitude."""
        self.held[ref.name] = samples = self._make_writable(node, samples)
        if own.dtype.is_float and own.value.size:
            return add_noise(own, samples, _make_seed(ref), self._block)
        if own.error:
            random = np.random.default_rng(_make_seed(ref))
            reach = np.where(np.isfinite(own.radius), np.floor(own.radius), 0)
            for side in (1, -1):
                there = np.clip(own.value + side * reach, own.dtype.lowest, own.dtype.highest)
                force_on_samples(samples, reach > 0, there.astype(own.value.dtype), random)
        return math.inf

    def _make_writable(self, node: Node, samples: Array) -> Array:
        """Copies a result's samples if they are a view, as of an operand's."""
        others = (self.held.get(x.name, ZERO) for x in node.operands if isinstance(x, Ref))
        is_own = samples.flags.writeable and samples.flags.c_contiguous
        if is_own and not any(np.may_share_memory(samples, each) for each in others):
            return samples
        return np.array(samples, order="C")

    def limit_typical_share(self, ref: Ref, y: Bounded) -> float | None:
        """Gives the most that the RMS of a right result's errors may be, each over its radius."""
        if ref.name not in self.held or not y.dtype.is_float:
            return None
        judged = np.isfinite(y.radius) & (y.radius > 0) & np.isfinite(y.value)
        value, radius = y.value[judged], y.radius[judged]
        squares = [np.square((x[judged] - value) / radius).sum() for x in self.held[ref.name]]
        self._squares[ref.name] = value.size, np.array(squares)
        return join_typical_shares(ref, [self])

    def limit_gain_share(self, ref: Ref, y: Bounded) -> float | None:
        """Gives the most of that RMS that may lie along the values, as the errors of a gain do."""
        if ref.name not in self.held or not y.dtype.is_float:
            return None
        samples = self.held[ref.name]
        total = float(
            np.mean([measure_gain_share(sample, y.value, y.radius) ** 2 for sample in samples])
        )
        chance = estimate_chance_share(estimate_variance(y.value, samples), y.value, y.radius) ** 2
        # The rest is from drifts. The samples take only a part of each as a gain, and it may be one
        # in full.
        return SIGMAS * math.sqrt(chance + 4 * max(total - chance, 0)) + _LEAST_GAIN


def join_typical_shares(ref: Ref, blocks: Sequence[Samples]) -> float | None:
    """Gives the limit on the RMS of a whole output's errors, from the samples of its blocks."""
    found = [each._squares[ref.name] for each in blocks if ref.name in each._squares]
    if (count := sum(size for size, _ in found)) < 256:
        return None
    shares = np.sqrt(sum(squares for _, squares in found) / count)
    # Twice the mean, as a rounding is at most √3 deviations even if all elements share it.
    limit = 2 * float(np.mean(shares)) + SIGMAS * float(np.std(shares))
    return limit if 0 < limit < 1 else None


def make_samples(largest: int) -> Samples:
    """Makes as many samples as there is room for, if the largest tensor has this size."""
    return Samples(_SAMPLES if largest <= _LARGE else _FEWER_SAMPLES)


def make_graph_samples(nodes: Sequence[Node], outputs: Collection[str]) -> Samples:
    return Samples(count_samples(nodes), find_uncarried(nodes, outputs))


def count_samples(nodes: Sequence[Node]) -> int:
    largest = max((y.type.size for node in nodes for y in node.results), default=0)
    return _SAMPLES if largest <= _LARGE and count_work(nodes) <= _MUCH_WORK else _FEWER_SAMPLES


def _make_seed(ref: Ref) -> int:
    return zlib.crc32(ref.name.encode())


def _without_error(x: Bounded) -> Bounded:
    return Bounded(x.value, x.dtype, None, x.ties, x.is_given, x.accumulator) if x.error else x


def _has_unknown(x: Bounded) -> bool:
    return x.error is not None and not np.max(x.error.radius, initial=0) < np.inf


def _is_far_from_ends(own: Bounded, top: float) -> bool:
    """Whether samples of this size tell the whole error, with no overflow or underflow in doubt."""
    highest = min(get_highest(own.dtype) / (2 * _REACH), _MOST_SIZE)
    return 1 / _MOST_SIZE < top < highest and not _has_unknown(own)


def _is_gradient_of_shift(node: Node) -> bool:
    """Whether the node sums up the gradient of the m in x - m.

    Where m is the maximum or the mean of x, that sum goes back into the gradient of x and cancels
    errors there. A kernel that knows which part of it is zero leaves that out, and keeps them.
    """
    return node.op == "reduce_sum" and node.step is not None and node.step.op == "subtract"


def _only_moves(node: Node) -> bool:
    """A gradient's step may also add the error of what the forward pass saved."""
    return node.op in REARRANGEMENTS and not node.step


def _may_cancel(node: Node, moving: Sequence[Bounded]) -> bool:
    """Whether the operands' errors may cancel in this node.

    Elsewhere the carried bound is as good as the samples, and knows the ends of a curve better.
    """
    return bool(moving) and (node.op in MIXING or (node.op in CANCELLING and len(moving) > 1))
