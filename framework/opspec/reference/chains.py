"""Which nodes are computed together, and in what blocks. Only shapes have a say in that.

A chain grows from a node whose result must be held whole, back through the nodes that feed it, for
as long as that is cheaper than to hold their results too.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opspec.reference.axes import Window, get_shape
from opspec.reference.kinds import MOVES, PRODUCTS
from opspec.reference.steps import Step
from opspec_lowering.graph import Ref, Shape

# Elements: few enough for the cache, and for a tensor of a few million to keep all cores busy.
BLOCK = 1 << 18
# From this many blocks' worth on, blocks are twice as large. Threads queue for the GIL after each
# NumPy call, so with many cores the time goes by the number of blocks.
_VAST = 32
# Bytes that a thread should take for each element of BLOCK.
_ROOM = 300
_LONGEST = 256  # steps
# With samples: the blocks' worth that a tensor is not cut up to, and how much more a block takes.
_SAMPLED_WHOLE, _SAMPLED_MEMORY = 8, 4
# These only look at data in another way, so given data stays as it is stored.
_VIEWS = frozenset(
    {"transpose", "reshape", "flatten", "squeeze", "unsqueeze", "getitem", "split", "flip"}
    | {"broadcast", "barrier"}
)
_CHEAP = MOVES | {"convert", "dequantize_linear"}


class _Price(NamedTuple):
    """Of an element: its time, in that of reading one, and the bytes that it takes meanwhile."""

    time: float
    memory: int


_READ, _MOVED, _COMPUTED, _SCORE = _Price(1, 12), _Price(2, 32), _Price(8, 80), _Price(24, 120)
# To hold a result whole. Beyond `_ROOMY` blocks' worth, memory matters more than time.
_HELD, _HELD_IF_LARGE, _ROOMY = 6, 60, 32


@dataclass(frozen=True)
class Dimension:
    """An axis that runs through a whole chain."""

    at: Mapping[str, int | None]  # by each tensor's name: its axis, or None if it is taken whole
    units: int
    windows: Mapping[str, Window] = field(default_factory=dict)  # of tensors that it slides along
    cuts: Sequence[int] = ()  # in units: where each part starts, and where the last one ends

    @property
    def parts(self) -> int:
        return len(self.cuts) - 1


@dataclass
class Chain:
    steps: Sequence[Step]
    dimensions: Sequence[Dimension] = ()  # those that are cut
    memory: int = 0  # about the bytes that a block takes
    reads: Sequence[Ref] = field(init=False)  # from outside

    def __post_init__(self) -> None:
        own = {y.name for step in self.steps for y in step.node.results}
        read = (x for step in self.steps for x in (*step.operands, *step.reads))
        self.reads = [x for x in read if x.name not in own]


def is_large(step: Step, blocks: int = 1) -> bool:
    sizes = (x.type.size for x in (*step.operands, *step.node.results))
    return max(*sizes, _count_scores(step)) > blocks * BLOCK


def cut_step(step: Step, narrow: Collection[str]) -> Chain:
    """Plans one step by itself. `narrow` are the operands that are still as they were stored."""
    if step.node.op in _VIEWS:
        return Chain([step])
    return _Draft.start(step, narrow, _VAST).make_chain()


def plan_chains(steps: Sequence[Step], wanted: Collection[str], vast: float = _VAST) -> list[Chain]:
    """Puts the steps into chains, in an order in which they can run."""
    if not any(map(is_large, steps)):
        return [Chain([step]) for step in steps]
    return [*_Planner(steps, wanted, vast).plan_backward()][::-1]


def plan_sampled_chains(steps: Sequence[Step], wanted: Collection[str]) -> list[Chain]:
    """As `plan_chains`, but only a very large chain is cut: samples are better pooled whole."""
    if not any(is_large(step, _SAMPLED_WHOLE) for step in steps):
        return [Chain([step]) for step in steps]
    chains = []
    for chain in plan_chains(steps, wanted, math.inf):  # samples make a block large enough
        if any(is_large(step, _SAMPLED_WHOLE) for step in chain.steps):
            chains.append(replace(chain, memory=_SAMPLED_MEMORY * chain.memory))
        else:
            chains += map(_make_whole, chain.steps)
    return chains


class _Planner:
    def __init__(self, steps: Sequence[Step], wanted: Collection[str], vast: float) -> None:
        self._steps, self._vast = steps, vast
        self._places = {y.name: n for n, step in enumerate(steps) for y in step.node.results}
        self._readers: dict[int, set[int]] = defaultdict(set)
        self._narrow: set[str] = set()
        # The steps that only unpack given data. Each chain does that for itself.
        self._cheap: set[int] = set()
        for place, step in enumerate(steps):
            names = {x.name for x in (*step.operands, *step.reads)}
            self._narrow |= names - self._places.keys()
            feeders = {self._places[name] for name in names - self._narrow}
            for feeder in feeders:
                self._readers[feeder].add(place)
            if step.node.op in _VIEWS and not feeders:
                self._narrow.update(y.name for y in step.node.results)
            elif step.node.op in _CHEAP and feeders <= self._cheap:
                self._cheap.add(place)
        self._held = set(wanted)
        self._planned: set[int] = set()

    def plan_backward(self) -> Iterator[Chain]:
        for place, step in reversed([*enumerate(self._steps)]):
            is_needed = any(y.name in self._held for y in step.node.results)
            if is_needed and place not in self._planned:
                chain = self._grow_chain(place)
                self._held.update(x.name for x in chain.reads)
                yield from [chain] if chain.dimensions else map(_make_whole, chain.steps[::-1])

    def _grow_chain(self, root: int) -> Chain:
        draft = _Draft.start(self._steps[root], self._narrow, self._vast)
        self._planned.add(root)
        pending, seen = list[int](), {root}
        while len(draft.steps) < _LONGEST:
            for x in (*draft.steps[-1].operands, *draft.steps[-1].reads):
                if x.name not in self._narrow and self._places[x.name] not in seen:
                    seen.add(self._places[x.name])
                    heapq.heappush(pending, -self._places[x.name])
            longer = None
            while pending and not longer:
                longer = self._absorb(draft, -heapq.heappop(pending))
            if not longer:
                break
            draft = longer
        is_view = all(step.node.op in _VIEWS for step in draft.steps)
        return Chain(draft.steps[::-1]) if is_view else draft.make_chain()

    def _absorb(self, draft: "_Draft", place: int) -> "_Draft | None":
        """Gives the draft with one more step, if that can run there and is cheaper."""
        step, is_cheap = self._steps[place], place in self._cheap
        # A reader that is in no chain yet would run before this one.
        if not is_cheap and not self._readers[place] - self._cheap <= self._planned:
            return None
        longer, size = draft.add(step), step.node.results[0].type.size
        apart = draft.cost + _Draft.start(step, self._narrow, self._vast).cost
        apart += size * (_HELD_IF_LARGE if size > _ROOMY * BLOCK else _HELD)
        # A row's statistics are too small to count, and lead on to what does.
        if longer.cost > apart + draft.cost / 64:
            return None
        if not is_cheap:
            self._planned.add(place)
        return longer


def _make_whole(step: Step) -> Chain:
    return Chain([step])


@dataclass(frozen=True)
class _Load:
    """A tensor that each block reads or computes a piece of."""

    size: int
    price: _Price
    is_read: bool
    shape: Shape


class _Draft:
    """A chain, last step first, with the dimensions that it has left and the best way to cut it."""

    def __init__(
        self,
        steps: list[Step],
        dimensions: list[Dimension],
        loads: Mapping[str, _Load],
        narrow: Collection[str],
        vast: float,
    ) -> None:
        self.steps, self._dimensions, self._loads, self._narrow = steps, dimensions, loads, narrow
        # By the dimensions that cut them: the time, the largest size, and the two kinds of memory.
        self._groups: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0.0] * 4)
        for name, load in loads.items():
            cuts = (n for n, each in enumerate(dimensions) if each.at[name.lstrip("+")] is not None)
            group = self._groups[tuple(cuts)]
            memory = load.size * load.price.memory
            group[0] += load.size * load.price.time
            group[1] = max(group[1], load.size if memory else 0)
            group[2] += memory if load.is_read else 0
            group[3] = max(group[3], 0 if load.is_read else memory)
        # Pieces of the largest tensor's last axis are short runs in memory.
        name = max(loads, key=lambda name: loads[name].size * loads[name].price.time, default="")
        shape = loads[name].shape if loads else ()
        is_last = (each.at.get(name.lstrip("+")) == len(shape) - 1 for each in dimensions)
        self._runs = [shape[-1] if each else math.inf for each in is_last]
        largest = max((group[1] for group in self._groups.values()), default=0)
        self._vast, self._block = vast, BLOCK * (2 if largest >= vast * BLOCK else 1)
        self.cost, self._memory, self._parts = min(self._list_cuts(), key=lambda cut: cut[0])

    @staticmethod
    def start(step: Step, narrow: Collection[str], vast: float) -> "_Draft":
        y = step.node.results[0]
        dimensions = [Dimension({y.name: axis.result}, axis.units) for axis in step.axes]
        return _Draft([], dimensions, {}, narrow, vast).add(step)

    def add(self, step: Step) -> "_Draft":
        dimensions = [longer for each in self._dimensions if (longer := _extend(each, step))]
        loads = dict(self._loads)
        for name, load in _list_loads(step, self._narrow):
            if not (load.is_read and name in loads and loads[name].price > load.price):
                loads[name] = load
        return _Draft([*self.steps, step], dimensions, loads, self._narrow, self._vast)

    def make_chain(self) -> Chain:
        pairs = zip(self._dimensions, self._parts, strict=True)
        cut = [replace(each, cuts=self._place_cuts(each, n)) for each, n in pairs if n > 1]
        return Chain(self.steps[::-1], cut, round(self._memory))

    def _place_cuts(self, dimension: Dimension, parts: int) -> list[int]:
        """Parts are even. But early causal queries see few keys, so up to twice as many fit."""
        units = dimension.units
        if self._block == BLOCK or not all(_is_causal(each, dimension) for each in self.steps):
            return [n * units // parts for n in range(parts + 1)]
        even, cuts = math.ceil(units / parts), [units]
        while stop := cuts[-1]:
            cuts.append(max(stop - min(even * units // stop, 2 * even), 0))
        return cuts[::-1]

    def _list_cuts(self) -> Iterator[tuple[float, float, list[int]]]:
        """Yields the cost, memory and parts of ever finer cuts, each the last one halved."""
        parts = [1] * len(self._dimensions)
        yield *self._estimate(parts)[:2], parts
        while self._measure_fill(parts) > 1:
            finer = [
                [*parts[:n], min(2 * parts[n], each.units), *parts[n + 1 :]]
                for n, each in enumerate(self._dimensions)
                if parts[n] < each.units
            ]
            if not finer:
                return
            parts = self._fill_blocks(parts, min(finer, key=lambda each: self._estimate(each)[0]))
            yield *self._estimate(parts)[:2], parts

    def _fill_blocks(self, coarse: list[int], fine: list[int]) -> list[int]:
        """Halving may leave blocks half empty, and a vast chain's time goes by their number."""
        if self._block == BLOCK or (fill := self._measure_fill(fine)) >= 1:
            return fine
        fewer = [max(math.ceil(n * fill), was) for was, n in zip(coarse, fine, strict=True)]
        return fewer if self._measure_fill(fewer) <= 1 else fine

    def _measure_fill(self, parts: Sequence[int]) -> float:
        """The share that a block takes of the room for one."""
        _, memory, largest = self._estimate(parts)
        return max(largest / self._block, memory / (_ROOM * BLOCK))

    def _estimate(self, parts: Sequence[int]) -> tuple[float, float, float]:
        """Gives the time of all blocks, and the memory and the largest tensor of one."""
        time = largest = read = computed = 0.0
        for cuts, group in self._groups.items():
            pieces = math.prod(parts[n] for n in cuts)
            time += group[0] / pieces
            largest = max(largest, group[1] / pieces)
            read += group[2] / pieces
            computed = max(computed, group[3] / pieces)
        memory = read + computed
        time *= 1 + math.log2(max(largest / self._block, 1)) / 12  # for the cache
        time *= max(memory / (_ROOM * BLOCK), 1)
        for each, count, run in zip(self._dimensions, parts, self._runs, strict=True):
            time *= 1 + (count - 1) * BLOCK / 16384 / max(run, 1)
            time *= 1.05 if each.windows and count > 1 else 1  # bands overlap
        return time * math.prod(parts), memory, largest


def _extend(dimension: Dimension, step: Step) -> Dimension | None:
    """Follows a dimension from a step's results to what it reads, if it goes through."""
    results = [y.name for y in step.node.results]
    own, *others = {dimension.at[name] for name in results if name in dimension.at}
    axis = next((each for each in step.axes if each.result == own), None)
    if others or (own is not None and not axis) or dimension.windows.keys() & results:
        return None
    at, windows = dict(dimension.at) | dict.fromkeys(results, own), dict(dimension.windows)
    for x in (*step.operands, *step.reads):
        place, window = (
            (axis.operands.get(x.name), axis.windows.get(x.name)) if axis else (None,) * 2
        )
        if x.name in at and (at[x.name], windows.get(x.name)) != (place, window):
            return None
        at[x.name] = place
        windows |= {x.name: window} if window else {}
    units = math.gcd(dimension.units, axis.units if axis else 0)
    return Dimension(at, units, windows) if units > 1 else None


def _is_causal(step: Step, dimension: Dimension) -> bool:
    """Whether the step is an attention whose keys in sight grow from none along the dimension."""
    node, y = step.node, step.node.results[0]
    if node.op != "attention" or dimension.at[y.name] != len(get_shape(y)) - 2:
        return False
    has_all_keys = get_shape(node.arguments["k"])[-2] >= get_shape(y)[-2]
    return has_all_keys and node.arguments["causal"] and not node.arguments.get("offset")


def _list_loads(step: Step, narrow: Collection[str]) -> Iterator[tuple[str, _Load]]:
    """A name with a + before it is of a tensor inside the op, which is cut as that one is."""
    node, y = step.node, step.node.results[0]
    for x in (*step.operands, *step.reads):
        price = _READ
        if node.op == "gather" and x == node.arguments["x"]:
            price = _Price(0, 0)  # only the rows that are taken
        elif node.op in PRODUCTS and x.name not in narrow:
            price = _Price(4, 40)  # it has errors
        if "dilation" in node.arguments and node.op in PRODUCTS and x is step.operands[0]:
            price = price._replace(time=8 * price.time)  # a convolution copies it for each tap
        yield x.name, _Load(x.type.size, price, True, get_shape(x))
    price = _MOVED if node.op in _CHEAP else _COMPUTED
    if node.op in PRODUCTS:
        pairs = math.prod(x.type.size for x in step.operands[:2])
        price = price._replace(time=price.time + math.sqrt(pairs / max(y.type.size, 1)) / 32)
    elif node.op not in _CHEAP and node.op != "attention":
        for x in (x for x in step.operands if x.type.size > y.type.size):  # a reduction's terms
            yield f"+{x.name}", _Load(x.type.size, _COMPUTED, False, get_shape(x))
    for each in node.results:
        yield each.name, _Load(each.type.size, price, False, get_shape(each))
    if scores := _count_scores(step):
        yield f"+{y.name}", _Load(scores, _SCORE, False, get_shape(y))


def _count_scores(step: Step) -> int:
    keys = step.node.arguments.get("k") if step.node.op == "attention" else None
    if not isinstance(keys, Ref):
        return 0
    return math.prod(get_shape(step.node.results[0])[:-1]) * get_shape(keys)[-2]
