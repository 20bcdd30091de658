"""Which lane does what next. A lane is a thread or a process that has one case in hand at a time.

Cases are known here only by their numbers. Nothing waits or locks: that is the caller's part.
"""

import itertools
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_RUNS_A_BATCH = 8
_SHORTEST_RUN = 8


@dataclass(frozen=True)
class Prepare:
    """Trace these cases, and compile them together."""

    cases: Sequence[int]


@dataclass(frozen=True)
class Finish:
    """Run and judge this case."""

    case: int


Step = Prepare | Finish


def deal_batches(cases: int, most: int, lanes: int) -> list[Sequence[int]]:
    """Splits cases into batches: as many for each lane, so that none waits for the last.

    A round's cases are dealt out in runs. So its batches cost about the same, and the results come
    roughly in order, while a spec that spoils a batch is in few of them.
    """
    count = min(math.ceil(cases / most / lanes) * lanes, cases)
    sizes = [cases * (n + 1) // count - cases * n // count for n in range(count)]
    dealt: list[list[int]] = [[] for _ in sizes]
    numbers = itertools.count()
    turns = min(max(min(sizes, default=0) // _SHORTEST_RUN, 1), _RUNS_A_BATCH)
    for first, turn in itertools.product(range(0, count, lanes), range(1, turns + 1)):
        for batch, size in zip(dealt[first : first + lanes], sizes[first:], strict=False):
            batch += itertools.islice(numbers, size * turn // turns - len(batch))
    return list(dealt)


class Schedule:
    """Hands batches to lanes, and then their cases, within a limit on memory."""

    def __init__(self, cases: int, most: int, lanes: int, max_memory: int) -> None:
        self._batches = deque(deal_batches(cases, most, lanes))
        self._ready = [deque[int]() for _ in range(lanes)]
        self._doing: dict[int, Step] = {}
        self._memory: dict[int, int] = {}  # that each ready or running case needs
        self._room = max_memory

    @property
    def has_more(self) -> bool:
        """Whether a lane that is given nothing now may be given something later."""
        return bool(self._batches or any(self._ready) or self.preparing)

    @property
    def preparing(self) -> int:
        return sum(len(step.cases) for step in self._doing.values() if isinstance(step, Prepare))

    def next(self, lane: int) -> Step | None:
        """A lane runs what it compiled, so that few cases are in flight and few devices load the
        module. Then it takes another batch, and only when there is none, another lane's cases."""
        own = self._ready[lane]
        if not own and self._batches:
            self._doing[lane] = Prepare(self._batches.popleft())
            return self._doing[lane]
        for queue in [own] if own else sorted(self._ready, key=len, reverse=True):
            if queue and self._memory[queue[0]] <= self._room:
                self._room -= self._memory[queue[0]]
                self._doing[lane] = Finish(queue.popleft())
                return self._doing[lane]
        return None

    def done(self, lane: int, ready: Mapping[int, int]) -> None:
        """Notes the end of a lane's step. `ready` has the memory needed by each new case."""
        step = self._doing.pop(lane)
        if isinstance(step, Finish):
            self._room += self._memory.pop(step.case)
        self._ready[lane] += ready
        self._memory |= ready

    def lost(self, lane: int) -> int | None:
        """The lane died. Gives the case that is to blame, once that is known."""
        step = self._doing.get(lane)
        if step is None:
            return None
        self.done(lane, {})
        if isinstance(step, Finish):
            return step.case
        if len(step.cases) == 1:
            return step.cases[0]
        half = len(step.cases) // 2
        self._batches.extendleft([step.cases[half:], step.cases[:half]])
        return None
