"""Tries other inputs, within a budget, until what arrives at each op stresses it."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.verdict.datasets import varying
from opspec.verdict.datasets.budget import count_affordable_probes
from opspec.verdict.datasets.naming import SEARCHED, number_names
from opspec.verdict.datasets.probing import GoalKey, Probe, probe_semantics
from opspec.verdict.datasets.proposals import CHANGES, SINGLES, Dial, Inputs, Sources, propose
from opspec.verdict.datasets.varying import ChangedSource, Range
from opspec.verdict.semantics import find_semantics
from opspec_lowering.graph import Array

# The search ends after the first amount of work, in elements. A large program gets some probes
# all the same, up to the second amount, and a deep one no more than it can afford.
_WORK, _FEWEST_PROBES, _MOST_WORK = 1 << 22, 24, 1 << 28
# Data that meets one of these may open the way to ops that nothing reached before.
_OPENING = ("finite", "varied", "turns", "sides")


@dataclass(frozen=True, eq=False)
class _Candidate:
    sources: Sources  # of the inputs that it replaces
    found: Probe


class _BudgetSpent(Exception):
    """The search has used up its budget."""


@dataclass(frozen=True)
class SearchResult:
    """A search's result. It numbers the warnings, so that a data set can say which it lifts."""

    sources: dict[str, Sources]  # of each data set that it made
    # One for each op or branch that the given data does not reach.
    warnings: dict[int, str]
    lifted: dict[str, frozenset[int]]  # for those data sets, and for the ones that it was given


class Search:
    def __init__(self, program: Program, free: Mapping[str, Range], start: Sources) -> None:
        """Every data set has the sources of `start`, unless it replaces them."""
        self._program, self._semantics = program, find_semantics(program)
        self._work = self._probes = 0
        self._probes_left = count_affordable_probes(program)
        self._tried: dict[object, _Candidate] = {}
        self._draws: dict[tuple[str, Source], Array] = {}
        self._chosen: dict[str, _Candidate] = {}
        self._start = self._try(start)
        self._free = {name: r for name, r in free.items() if name not in self._start.found.fixed}
        self._goals = dict(self._start.found.goals)
        self._met_at_start = self._start.found.met
        self._met = set(self._met_at_start)

    def run(self, others: Mapping[str, Sources]) -> SearchResult:
        """Data sets for the goals that neither the given data nor the `others` meet."""
        probed = {}
        with contextlib.suppress(_BudgetSpent):
            self._choose_extremes()
            for name, sources in others.items():
                if self._list_unmet() and self._is_sound(other := self._probe(sources)):
                    self._count(other)
                    probed[name] = other
            self._work = self._probes = 0
            bases = [self._start]
            for base in bases:
                bases += self._search_from(base)
        self._drop_lesser_penalties()
        met = {name: each.found.met for name, each in (probed | self._chosen).items()}
        missed = list(filter(self._deserves_warning, self._goals))
        return SearchResult(
            {name: each.sources for name, each in self._chosen.items()},
            {number: self._write_warning(key) for number, key in enumerate(missed)},
            {
                name: frozenset(n for n, key in enumerate(missed) if key in met[name])
                for name in met
            },
        )

    def _drop_lesser_penalties(self) -> None:
        """Data that shows a small penalty is not needed beside data that shows a large one."""
        met = {
            name: {key for key in each.found.met if key[1] == "penalty"}
            for name, each in self._chosen.items()
            if name.startswith("penalty")
        }
        for name in list(met):
            if met[name] <= set().union(*(keys for other, keys in met.items() if other != name)):
                del self._chosen[name], met[name]
        kept = [self._chosen.pop(name) for name in met]
        self._chosen.update(zip(number_names("penalty", len(kept)), kept, strict=False))

    def _deserves_warning(self, key: GoalKey) -> bool:
        """Values that the spec wrote, or confined to a range, reach what its author meant to."""
        goal = self._goals[key]
        ranges = [self._free[name] for name in goal.origins if name in self._free]
        is_open = any(not each.is_stated for each in ranges)
        return bool(goal.warning) and is_open and key not in self._met_at_start

    def _write_warning(self, key: GoalKey) -> str:
        return f"{key[0].location}: {key[0].name} {self._goals[key].warning}"

    def _choose_extremes(self) -> None:
        given, narrow = self._program.inputs, self._start.found.narrow
        short = {
            name: each
            for name, each in self._free.items()
            if self._program.sources[name].type.dtype.is_integer
            and name not in narrow
            and not _spans_range(given[name], each)
        }
        groups = [short, *({name: short[name]} for name in list(short)[:SINGLES])]
        for group in filter(None, groups):
            sources = {
                **self._start.sources,
                **varying.make_extreme_sources(self._program.sources, group),
            }
            if self._is_sound(candidate := self._try(sources)):
                self._chosen["extremes"] = candidate
                self._count(candidate)
                return

    def _search_from(self, base: _Candidate) -> list[_Candidate]:
        """Each goal gets its first try before any gets its second. Gives the further bases."""
        keys = [key for key in self._list_unmet() if key in base.found.goals]
        if not base.found.has_results:
            keys = [key for key in keys if key[1] == "finite"]
        opening = []
        inputs = Inputs(self._program.sources, self._free, base.sources)

        def list_tries(key: GoalKey) -> Iterator[tuple[GoalKey, Inputs | Dial]]:
            is_first = base is self._start or key not in self._start.found.goals
            return ((key, each) for each in propose(inputs, base.found.goals[key], is_first))

        rounds = itertools.zip_longest(*map(list_tries, keys))
        for key, proposal in filter(None, itertools.chain.from_iterable(rounds)):
            if key in self._met or not (name := self._find_free_name(key[1])):
                continue
            if isinstance(proposal, Dial):
                candidate = self._bisect(proposal, key)
            else:
                candidate = self._spend(proposal.replaced)
            if candidate and self._meets(candidate, key):
                self._chosen[name] = candidate
                # Such values often leave little to judge, so other goals get data of their own.
                self._count(candidate, only="penalty" if key[1] == "penalty" else "")
                if key[1] in _OPENING and not self._goals[key].needs_non_finite:
                    opening.append(candidate)
        return opening

    def _list_unmet(self) -> list[GoalKey]:
        order = list(CHANGES)
        unmet = (key for key in self._goals if key not in self._met)
        return sorted(unmet, key=lambda key: order.index(key[1]))

    def _find_free_name(self, kind: str) -> str | None:
        return next(
            (n for n in number_names(kind, SEARCHED[kind][0]) if n not in self._chosen), None
        )

    def _count(self, candidate: _Candidate, only: str = "") -> None:
        """Takes note of the goals that it meets, or `only` of those of one kind."""
        goals = candidate.found.goals.items()
        self._goals |= {key: goal for key, goal in goals if goal.warning or key not in self._goals}
        self._met |= {key for key in candidate.found.met if key[1] == only or not only}

    def _bisect(self, dial: Dial, key: GoalKey) -> _Candidate | None:
        """A little more than the least amount of the change that meets the goal."""

        def at(bits: float) -> _Candidate:
            return self._spend(dial.turn_to(bits).replaced)

        def is_enough(bits: int) -> bool:
            found = at(bits).found
            return key in found.met or not found.strays <= self._start.found.strays

        low, high = -1, self._limit_bits(dial)
        if not is_enough(high):
            return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        if not self._meets(at(high), key):
            # Between a penalty that shows and an overflow there may be less than a factor of two.
            finer = (at(high - n / 4) for n in (1, 2, 3) if key[1] == "penalty")
            return next((each for each in finer if self._meets(each, key)), None)
        # What is only just on the other side of an edge may be lost in the roundings.
        return at(high + 1) if key[1] == "sides" and self._meets(at(high + 1), key) else at(high)

    def _limit_bits(self, dial: Dial) -> int:
        sources = {name: dial.base.get_source(name) for name in dial.names}
        return min(
            varying.limit_bits(dial.change, self._draw(name, source), source.type.dtype)
            for name, source in sources.items()
        )

    def _meets(self, candidate: _Candidate, key: GoalKey) -> bool:
        found, goal = candidate.found, self._goals[key]
        caught: set[Hashable] = set()
        if goal.needs_non_finite:
            caught = found.non_finite
        elif goal.kind == "sides" and found.is_finite:  # as in `where(n == 0, 0, x / n)`
            caught = found.poles
        return key in found.met and found.strays - caught <= self._start.found.strays

    def _is_sound(self, candidate: _Candidate) -> bool:
        """Data that the user did not choose is not to test what happens outside an op's range."""
        return candidate.found.has_results and candidate.found.strays <= self._start.found.strays

    def _spend(self, sources: Sources) -> _Candidate:
        is_new = frozenset(sources.items()) not in self._tried
        if is_new and self._work > (_MOST_WORK if self._probes < _FEWEST_PROBES else _WORK):
            raise _BudgetSpent
        return self._try(sources)

    def _try(self, sources: Sources) -> _Candidate:
        if (key := frozenset(sources.items())) not in self._tried:
            self._tried[key] = self._probe(sources)
        return self._tried[key]

    def _probe(self, sources: Sources) -> _Candidate:
        if not self._probes_left:
            raise _BudgetSpent
        self._probes_left -= 1
        arrays = {name: self._make_array(name, source) for name, source in sources.items()}
        found = probe_semantics(self._semantics, self._program.inputs | arrays)
        self._work += found.work + sum(array.size for array in arrays.values())
        self._probes += 1
        return _Candidate(sources, found)

    def _make_array(self, name: str, source: Source) -> Array:
        if isinstance(source, ChangedSource):
            return source.apply_change(self._draw(name, source.arguments[0]))
        return self._program.array(name, source)

    def _draw(self, name: str, source: Source) -> Array:
        if (name, source) not in self._draws:
            self._draws[name, source] = varying.redraw(source, name, self._program.seed)
        return self._draws[name, source]


def _spans_range(values: Array, range_: Range) -> bool:
    """Whether integers come near both ends of their range."""
    near = (range_.high - range_.low) // 16
    return int(values.min()) <= range_.low + near and int(values.max()) >= range_.high - near
