"""Which other inputs might meet a goal, the likeliest first. The search tries them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opspec.program.data import Source
from opspec.verdict.datasets import varying
from opspec.verdict.datasets.goals.goal import Goal
from opspec.verdict.datasets.varying import Change, Range

Sources = Mapping[str, Source]

SINGLES = 6  # inputs that are tried one at a time, for a goal
_PAIRS = 3  # of tensors that are made alike, for a goal
_FLAGS = 4  # scalars that are tried in every combination of 0 and 1
# One tensor in terms of another, as a factor for that and one for noise: near, opposite and equal.
_LIKENESSES = ((1.0, 1 / 16), (-1.0, 1 / 16), (1.0, 0.0))
# The exponents of the grids on which ties are looked for. One serves about four powers of two.
_GRIDS = (-2, -4, -7, -10, -13, 0, 3, 6)
_SCALES = (varying.scale_up, varying.scale_down)
_SIGNS = (varying.make_positive, varying.make_negative)
# For each kind of goal, in the order in which they are pursued: the changes to floats for it.
CHANGES: dict[str, tuple[Change, ...]] = {
    "finite": (varying.make_positive, varying.scale_down, varying.make_negative),
    "varied": (*_SCALES, *_SIGNS),
    "turns": (*_SCALES, *_SIGNS),
    "large": (varying.scale_up,),
    "low": _SIGNS[::-1],
    "small": (varying.scale_down,),
    "shifted": (varying.shift_up, varying.narrow_around),
    "sides": (*_SCALES, *_SIGNS, varying.put_outliers),
    "edges": (),
    "midway": (),
    "penalty": (varying.scale_up, varying.make_negative, varying.put_outliers),
}
# And the ranges for integers and bools: masks, counts, flags and small numbers of either sign.
_FEW = ((0, 1), (3, 6), (0, 0), (1, 1), (-8, 8), (1, 64), (-1 << 12, -1 << 7), (1 << 7, 1 << 12))
_SPANS = {
    **dict.fromkeys(("finite", "turns", "sides", "varied"), _FEW),
    "large": ((-1 << 12, 1 << 12), (-1 << 24, 1 << 24)),
    "low": ((-1 << 12, -105), (105, 1 << 12), (-64, -1)),
    "small": ((-2, 2),),
}


@dataclass(frozen=True)
class Dial:
    """A change to some inputs, whose amount the search is to find."""

    base: "Inputs"
    names: Sequence[str]
    change: Change

    def turn_to(self, bits: float) -> "Inputs":
        return self.base.change(self.names, self.change, bits)


@dataclass(frozen=True)
class Inputs:
    """A program's inputs as one candidate has them. Its methods give other candidates."""

    given: Sources  # of the program's inputs and constants
    free: Mapping[str, Range]
    replaced: Sources

    def get_source(self, name: str) -> Source:
        return self.replaced.get(name, self.given[name])

    def replace(self, sources: Sources) -> "Inputs":
        return Inputs(self.given, self.free, {**self.replaced, **sources})

    def change(self, names: Iterable[str], change: Change, amount: float = 0) -> "Inputs":
        changed = {
            name: varying.change_source(self.get_source(name), self.free[name], change, amount)
            for name in names
        }
        return self.replace(changed)

    def draw_whole(self, spans: Mapping[str, tuple[int, int]]) -> "Inputs":
        drawn = {
            name: varying.make_whole_source(self.given[name], self.free[name], *span)
            for name, span in spans.items()
        }
        return self.replace({name: source for name, source in drawn.items() if source})


def propose(base: Inputs, goal: Goal, is_first: bool) -> Iterator[Inputs | Dial]:
    """`is_first` says that no other base has been tried for this goal."""
    names = [name for name in base.free if name in goal.origins]
    floats = [name for name in names if base.given[name].type.dtype.is_float]
    wholes = [name for name in names if name not in floats]
    if goal.needs_non_finite:  # better one that arises on the way than one that is put in
        yield from _put_zeros(base, floats)
    for name in names[:SINGLES]:
        if goal.edge is not None and base.free[name].holds(goal.edge):
            yield base.change([name], varying.put_edge, goal.edge)
    spans = (
        base.draw_whole(dict.fromkeys(group, span))
        for span in filter(None, (goal.span, *_SPANS.get(goal.kind, ())))
        for group in sorted(_list_groups(wholes), key=len)
    )
    dials = _list_dials(base, floats, CHANGES[goal.kind])
    yield from filter(None, itertools.chain(*itertools.zip_longest(spans, dials)))
    if is_first and floats:
        yield from _propose_structures(base, goal.kind, floats)
    if goal.kind == "large":  # last, since behind a norm these make all logits alike
        yield from _list_dials(base, floats, _SIGNS)
    if goal.kind in ("finite", "varied"):  # a mask may be a float
        yield from (base.draw_whole({name: (0, 1)}) for name in floats[:SINGLES])
    flags = [name for name in wholes if base.given[name].type.size == 1][:_FLAGS]
    for values in itertools.product([(0, 0), (1, 1)], repeat=len(flags)) if flags else ():
        yield base.draw_whole(dict(zip(flags, values, strict=True)))


def _propose_structures(base: Inputs, kind: str, names: list[str]) -> Iterator[Inputs | Dial]:
    """What no scale or shift gives: ties, opposite signs, two tensors that are alike, or zeros."""
    first, others = names[:1], names[1:]
    if kind == "midway":
        powers = base.change(others, varying.snap_to_powers)
        yield from (powers.change(first, varying.snap_to_grid, exponent) for exponent in _GRIDS)
    if kind == "penalty" and others:
        yield Dial(base.change(others, varying.make_positive), first, varying.make_negative)
    if kind in ("large", "sides", "small", "penalty"):
        for (name, other), likeness in itertools.product(_list_pairs(base, names), _LIKENESSES):
            own, model = base.get_source(name), (other, base.get_source(other))
            arguments = (own, base.free[name], *model, *likeness)
            yield base.replace({name: varying.AlikeSource("alike", own.type, arguments)})
    if kind == "sides":
        yield from _put_zeros(base, names)


def _put_zeros(base: Inputs, names: list[str]) -> Iterator[Inputs]:
    for step, group in itertools.product((3, 1), _list_groups(names)[:3]):
        yield base.change(group, varying.put_zeros, step)


def _list_dials(base: Inputs, names: list[str], changes: Iterable[Change]) -> list[Dial]:
    return [Dial(base, group, change) for change in changes for group in _list_groups(names)]


def _list_groups(names: Sequence[str]) -> list[Sequence[str]]:
    """The first input, which is most often the activations; then all; then each of the others."""
    singles: list[Sequence[str]] = [[name] for name in names[:SINGLES]]
    return [singles[0], names, *singles[1:]] if len(names) > 1 else singles


def _list_pairs(base: Inputs, names: list[str]) -> list[tuple[str, str]]:
    """Free inputs, each with a tensor that it could be like. Those of one shape come first."""
    types = {name: source.type for name, source in base.given.items()}
    pairs = [(b, a) for a, b in itertools.combinations(names[:SINGLES], 2)]
    pairs += [(names[0], other) for other in types if other not in base.free]
    fitting = ((a, b) for a, b in pairs if varying.can_be_alike(types[a], types[b]))
    return sorted(fitting, key=lambda pair: types[pair[0]] != types[pair[1]])[:_PAIRS]
