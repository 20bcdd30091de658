"""Scales, shifts and redraws the inputs until what arrives at each op stresses it."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.verdict.datasets import varying
from opspec.verdict.datasets.goals.goal import Goal
from opspec.verdict.datasets.naming import SEARCHED, number_names
from opspec.verdict.datasets.probing import GoalKey, Probe, probe_semantics
from opspec.verdict.datasets.varying import Change, ChangedSource, Range
from opspec.verdict.semantics import find_semantics
from opspec_lowering.graph import Array

Sources = Mapping[str, Source]

# The search ends after the first amount of work, in elements. A large program gets some probes
# all the same, up to the second amount.
_WORK, _FEWEST_PROBES, _MOST_WORK = 1 << 22, 24, 1 << 28
_SINGLES = 6  # inputs that are tried one at a time, for a goal
_PAIRS = 3  # of tensors that are made alike, for a goal
# One tensor in terms of another, as a factor for that and one for noise: near, opposite and equal.
_LIKENESSES = ((1.0, 1 / 16), (-1.0, 1 / 16), (1.0, 0.0))
# The exponents of the grids on which ties are looked for. One serves about four powers of two.
_GRIDS = (-2, -4, -7, -10, -13, 0, 3, 6)
_FLAGS = 4  # scalars that are tried in every combination of 0 and 1
# For each kind of goal, the changes to floats that may meet it, the likeliest first.
_CHANGES: dict[str, tuple[Change, ...]] = {
    "finite": (varying.make_positive, varying.scale_down, varying.make_negative),
    "varied": (varying.scale_up, varying.scale_down, varying.make_positive, varying.make_negative),
    "turns": (varying.scale_up, varying.scale_down, varying.make_positive, varying.make_negative),
    "large": (varying.scale_up, varying.make_positive, varying.make_negative),
    "low": (varying.make_negative, varying.make_positive),
    "small": (varying.scale_down,),
    "shifted": (varying.shift_up, varying.narrow_around),
    "sides": (
        *(varying.scale_up, varying.scale_down, varying.make_positive, varying.make_negative),
        varying.put_outliers,
    ),
    "edges": (),
    "midway": (),
    "penalty": (varying.scale_up,),
}
# And the ranges for integers and bools: masks, counts, flags and small numbers of either sign.
_FEW = ((0, 1), (3, 6), (0, 0), (1, 1), (-8, 8), (1, 64), (-1 << 12, -1 << 7), (1 << 7, 1 << 12))
_SPANS = {
    **dict.fromkeys(("finite", "turns", "sides", "varied"), _FEW),
    "large": ((-1 << 12, 1 << 12), (-1 << 24, 1 << 24)),
    "low": ((-1 << 12, -105), (105, 1 << 12), (-64, -1)),
    "small": ((-2, 2),),
}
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
        self._choose_extremes()
        probed = {}
        for name, sources in others.items():
            if self._list_unmet() and self._is_sound(other := self._probe(sources)):
                self._count(other)
                probed[name] = other
        self._work = self._probes = 0
        bases = [self._start]
        with contextlib.suppress(_BudgetSpent):
            for base in bases:
                bases += self._search_from(base)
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
        groups = [short, *({name: short[name]} for name in list(short)[:_SINGLES])]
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
        tries = ([(key, each) for each in self._list_tries(base, key)] for key in keys)
        for key, attempt in filter(None, itertools.chain(*itertools.zip_longest(*tries))):
            name = self._find_free_name(key[1])
            if name and key not in self._met and (candidate := attempt()):
                self._chosen[name] = candidate
                self._count(candidate)
                if key[1] in _OPENING and not self._goals[key].needs_non_finite:
                    opening.append(candidate)
        return opening

    def _list_unmet(self) -> list[GoalKey]:
        order = list(_CHANGES)
        unmet = (key for key in self._goals if key not in self._met)
        return sorted(unmet, key=lambda key: order.index(key[1]))

    def _find_free_name(self, kind: str) -> str | None:
        return next(
            (n for n in number_names(kind, SEARCHED[kind][0]) if n not in self._chosen), None
        )

    def _count(self, candidate: _Candidate) -> None:
        goals = candidate.found.goals.items()
        self._goals |= {key: goal for key, goal in goals if goal.warning or key not in self._goals}
        self._met |= candidate.found.met

    def _list_tries(
        self, base: _Candidate, key: GoalKey
    ) -> Iterator[Callable[[], _Candidate | None]]:
        goal, types = base.found.goals[key], self._program.sources
        names = [name for name in self._free if name in goal.origins]
        floats = [name for name in names if types[name].type.dtype.is_float]
        wholes = [name for name in names if name not in floats]
        if goal.needs_non_finite:  # better one that arises on the way than one that is put in
            for sources in self._put_zeros(base, floats):
                yield partial(self._meet, base, key, sources)
        if goal.edge is not None:
            for name in names[:_SINGLES]:
                yield partial(self._meet, base, key, self._put_edge(base, name, goal))
        spans = [
            partial(self._meet, base, key, self._draw_between(dict.fromkeys(group, span)))
            for span in filter(None, (goal.span, *_SPANS.get(goal.kind, ())))
            for group in sorted(_list_groups(wholes), key=len)
        ]
        changes = [
            partial(self._bisect, base, key, group, change)
            for change in _CHANGES[goal.kind]
            for group in _list_groups(floats)
        ]
        yield from filter(None, itertools.chain(*itertools.zip_longest(spans, changes)))
        for sources in self._reshape_floats(base, goal, floats):
            yield partial(self._meet, base, key, sources)
        if goal.kind in ("finite", "varied"):  # a mask may be a float
            for name in floats[:_SINGLES]:
                yield partial(self._meet, base, key, self._draw_between({name: (0, 1)}))
        flags = [name for name in wholes if types[name].type.size == 1][:_FLAGS]
        for values in itertools.product([(0, 0), (1, 1)], repeat=len(flags)) if flags else ():
            drawn = self._draw_between(dict(zip(flags, values, strict=True)))
            yield partial(self._meet, base, key, drawn)

    def _reshape_floats(self, base: _Candidate, goal: Goal, names: list[str]) -> Iterator[Sources]:
        """Data with a structure that no scale or shift gives: ties, zeros, or two tensors alike."""
        if goal.kind == "midway" and names:
            powers = self._change(base, names[1:], varying.snap_to_powers, 0)
            for exponent in _GRIDS:
                yield {**powers, **self._change(base, names[:1], varying.snap_to_grid, exponent)}
        if goal.kind in ("large", "sides", "small", "penalty"):
            for (name, other), likeness in itertools.product(self._list_pairs(names), _LIKENESSES):
                model = other, self._get_source(base, other)
                own = self._get_source(base, name), self._free[name]
                yield {name: varying.AlikeSource("alike", own[0].type, (*own, *model, *likeness))}
        if goal.kind == "sides":
            yield from self._put_zeros(base, names)

    def _put_zeros(self, base: _Candidate, names: list[str]) -> Iterator[Sources]:
        for step, group in itertools.product((3, 1), _list_groups(names)[:3]):
            yield self._change(base, group, varying.put_zeros, step)

    def _list_pairs(self, names: list[str]) -> list[tuple[str, str]]:
        """Free inputs, each with a tensor that it could be like. Those of one shape come first."""
        types = {name: source.type for name, source in self._program.sources.items()}
        fixed = [name for name in types if name not in self._free]
        pairs = [(b, a) for a, b in itertools.combinations(names[:_SINGLES], 2)]
        pairs += itertools.product(names[:1], fixed)
        fitting = (pair for pair in pairs if varying.can_be_alike(*map(types.__getitem__, pair)))
        return sorted(fitting, key=lambda pair: types[pair[0]] != types[pair[1]])[:_PAIRS]

    def _put_edge(self, base: _Candidate, name: str, goal: Goal) -> Sources:
        if goal.edge is None or not self._free[name].holds(goal.edge):
            return {}
        return self._change(base, [name], varying.put_edge, goal.edge)

    def _change(
        self, base: _Candidate, group: Sequence[str], change: Change, amount: float
    ) -> Sources:
        return {
            name: varying.change_source(
                self._get_source(base, name), self._free[name], change, amount
            )
            for name in group
        }

    def _draw_between(self, spans: Mapping[str, tuple[int, int]]) -> Sources:
        sources, free = self._program.sources, self._free
        drawn = {
            n: varying.make_whole_source(sources[n], free[n], *span) for n, span in spans.items()
        }
        return {name: source for name, source in drawn.items() if source}

    def _meet(self, base: _Candidate, key: GoalKey, sources: Sources) -> _Candidate | None:
        candidate = self._spend({**base.sources, **sources})
        return candidate if self._meets(candidate, key) else None

    def _bisect(
        self, base: _Candidate, key: GoalKey, group: Sequence[str], change: Change
    ) -> _Candidate | None:
        """A little more than the least amount of the change that meets the goal."""

        def at(bits: int) -> _Candidate:
            return self._spend({**base.sources, **self._change(base, group, change, bits)})

        def is_enough(bits: int) -> bool:
            found = at(bits).found
            return key in found.met or not found.strays <= self._start.found.strays

        low, high = -1, self._limit_bits(base, group, change)
        if not is_enough(high):
            return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        if not self._meets(at(high), key):
            return None
        # What is only just on the other side of an edge may be lost in the roundings.
        return at(high + 1) if key[1] == "sides" and self._meets(at(high + 1), key) else at(high)

    def _limit_bits(self, base: _Candidate, group: Sequence[str], change: Change) -> int:
        sources = {name: self._get_source(base, name) for name in group}
        return min(
            varying.limit_bits(change, self._draw(name, source), source.type.dtype)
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

    def _get_source(self, base: _Candidate, name: str) -> Source:
        return base.sources.get(name, self._program.sources[name])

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


def _list_groups(names: Sequence[str]) -> list[Sequence[str]]:
    """The first input, which is most often the activations; then all; then each of the others."""
    singles: list[Sequence[str]] = [[name] for name in names[:_SINGLES]]
    return [singles[0], names, *singles[1:]] if len(names) > 1 else singles


def _spans_range(values: Array, range_: Range) -> bool:
    """Whether integers come near both ends of their range."""
    near = (range_.high - range_.low) // 16
    return int(values.min()) <= range_.low + near and int(values.max()) >= range_.high - near
