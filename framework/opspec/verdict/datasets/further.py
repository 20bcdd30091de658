"""All of a case's further data sets, in the order in which they run."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opspec.errors import SpecError
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.result.outcome import GIVEN
from opspec.verdict.datasets import drawing
from opspec.verdict.datasets.budget import count_affordable_data_sets
from opspec.verdict.datasets.drawing import DrawnSource
from opspec.verdict.datasets.naming import (
    BY_READERS,
    FOR_ALL,
    FOR_NARROW_SUMS,
    MASKS,
    REDRAWN,
    RESIZED,
    RETRIES,
)
from opspec.verdict.datasets.readers import ask_readers
from opspec.verdict.datasets.redrawing import redraw_sources
from opspec.verdict.datasets.searching import Search, SearchResult
from opspec.verdict.datasets.varying import Range, confine, find_free_inputs
from opspec.verdict.semantics import find_semantics
from opspec_lowering.graph import Shape
from opspec_lowering.ops import Trait, has_trait

_TUNING = {"scale", "atol", "rtol", "rms", "unit_roundoff"}
# These keep their point when they are folded into a stated range. For the others, the search does.
_FOLDABLE = {"whole", "sparse", "few", "few_2", "ties", "halves"}
# Floats of any size do as well as any other here, so a graph of only these needs no search.
_LINEAR = (Trait.PRODUCT, Trait.SUM, Trait.REARRANGEMENT)
# These are made for the sum that reads an input, and say the least about a deep graph.
_FOR_ONE_SUM = ("whole", "sparse")
_NAMED = 3  # ops, in a warning
_SHORTEST_MASK = 8  # in a shorter row, chance makes runs


@dataclass(frozen=True)
class DataSet:
    name: str
    sources: Mapping[str, Source]  # of the inputs that it replaces
    shapes: Mapping[str, Shape] | None = None  # of the outputs, if it has other extents
    lifts: frozenset[int] = frozenset()  # the warnings of its `Choice` that it makes untrue

    def put_into(self, program: Program) -> Program:
        return program.with_data_set(self.name, self.sources, self.shapes)


@dataclass(frozen=True)
class Choice:
    """A case's further data sets, and numbered warnings of what its given data does not reach."""

    data_sets: Sequence[DataSet] = ()
    warnings: Mapping[int, str] = dataclasses.field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # the data sets that would cost too much

    def fit_budget(self, program: Program) -> "Choice":
        """Keeps as many data sets as the program can afford, in their order."""
        # Those for a liberty cost nothing without it.
        names = [each.name for each in self.data_sets if each.name not in FOR_NARROW_SUMS]
        names.sort(key=lambda name: name.startswith(_FOR_ONE_SUM))
        beyond = names[count_affordable_data_sets(program) :] if names[1:] else []
        kept = [each for each in self.data_sets if each.name not in beyond]
        return Choice(kept, self.warnings, (*beyond, *self.left_out))

    def warn_of_unreached(self, used: Collection[str]) -> tuple[str, ...]:
        """Warns of what no data set of these names reaches, and of those that were left out."""
        lifted = {n for each in self.data_sets if each.name in used for n in each.lifts}
        missed = list(dict.fromkeys(text for n, text in self.warnings.items() if n not in lifted))
        more = [f"and {len(missed) - _NAMED:,} more"] if len(missed) > _NAMED else []
        start = "no data was found for some of the program, where a fault would pass: "
        warnings = [start + "; ".join(missed[:_NAMED] + more)] if missed else []
        if self.left_out:
            warnings.append(
                "the graph is too large for all of its further data sets, so these were left out: "
                f"{', '.join(self.left_out)}; a part of it, such as one block, gets more of them"
            )
        return tuple(warnings)


Choose = Callable[[Program], Choice]


def choose_data_sets(program: Program) -> Choice:
    if program.data_set != GIVEN:
        return Choice()
    chosen = list(choose_by_readers(program))
    found = _search_for_data(program, chosen)
    chosen += itertools.starmap(DataSet, found.sources.items())
    chosen = [dataclasses.replace(x, lifts=found.lifted.get(x.name, x.lifts)) for x in chosen]
    chosen += [*_draw_masks(program, chosen), *_choose_extents(program)]
    return Choice(chosen, found.warnings).fit_budget(program)


def choose_redraws(program: Program, names: Sequence[str]) -> list[DataSet]:
    redraws = (DataSet(name, redraw_sources(program, name)) for name in names)
    return [each for each in redraws if each.sources and program.data_set == GIVEN]


def with_data_set(program: Program, name: str) -> Program:
    is_redrawn = name in (REDRAWN, *RETRIES)
    chosen = choose_redraws(program, [name]) if is_redrawn else choose_data_sets(program).data_sets
    return next(each for each in chosen if each.name == name).put_into(program)


def choose_by_readers(program: Program) -> Iterator[DataSet]:
    """First for the inputs that are bare types, and then for all that are free.

    Known failures pin what a data set shows, so the first keep their data when a spec has both.
    """
    is_tuned = any(each.given(_TUNING) for each in program.tolerance.values())
    free, plain = find_free_inputs(program), ask_readers(program, only_indices=is_tuned)
    bare = _free_stated_ranges(program, free)
    wished = ask_readers(bare) if is_tuned or bare.sources != program.sources else plain
    for name, sources in plain.items():
        yield DataSet(name, {**plain.get("indices", {}), **sources})
    indices = {**_fit_into_ranges(wished.get("indices", {}), free), **plain.get("indices", {})}
    for name, sources in wished.items():
        fitted = {
            n: s
            for n, s in _fit_into_ranges(sources, free).items()
            if n not in wished.get("indices", ())
        }
        fitted = indices if name == "indices" else fitted
        if name in BY_READERS and fitted.keys() - plain.get(name, {}).keys():
            yield DataSet(name + FOR_ALL, {**_find_start(plain), **indices, **fitted})


def _find_start(sets: Mapping[str, Mapping[str, Source]]) -> dict[str, Source]:
    """What other data is varied from, in place of the given data."""
    return {**sets.get("random", {}), **sets.get("indices", {})}


def _free_stated_ranges(program: Program, free: Mapping[str, Range]) -> Program:
    """The program with each free input as a bare type, if its range holds whole numbers."""
    stated = free.keys() - set(find_semantics(program).unstated_inputs)
    roomy = [name for name in stated if free[name].high - free[name].low >= 1]
    bare = {name: Source("default", program.sources[name].type) for name in roomy}
    other = dataclasses.replace(program, sources={**program.sources, **bare})
    vars(other).update(inputs=program.inputs, constants=program.constants)
    return other


def _fit_into_ranges(sources: Mapping[str, Source], free: Mapping[str, Range]) -> dict[str, Source]:
    def has_room(kind: str, range_: Range) -> bool:
        if not range_.is_stated:
            return True
        if range_.is_whole:  # its sums are exact already
            return kind == "ties"
        needs_zeros = kind in ("sparse", "few", "few_2")
        return kind in _FOLDABLE and (not needs_zeros or range_.low <= 0 <= range_.high)

    return {
        name: confine(source, free[name])
        for name, source in sources.items()
        if isinstance(source, DrawnSource)
        and name in free
        and has_room(source.generator, free[name])
    }


def _search_for_data(program: Program, chosen: list[DataSet]) -> SearchResult:
    sets = {each.name.removesuffix(FOR_ALL): each.sources for each in chosen}
    free = {n: r for n, r in find_free_inputs(program).items() if n not in sets.get("indices", ())}
    nodes, sees_all = program.graph.nodes, not find_semantics(program).has_hidden_ops
    is_linear = sees_all and all(has_trait(n.op, *_LINEAR) for n in nodes)
    if not free or (is_linear and all(program.sources[n].type.dtype.is_float for n in free)):
        return SearchResult({}, {}, {})
    # Whole numbers grow with every layer, and behind a few of them often leave nothing to judge.
    is_shallow = sees_all and sum(has_trait(n.op, Trait.PRODUCT) for n in nodes) < 2
    unsure = ("few",) if is_shallow else ("few", "whole", "sparse")
    others = {each.name: each.sources for each in chosen if not each.name.startswith(unsure)}
    return Search(program, free, _find_start(sets)).run(others)


def _draw_masks(program: Program, chosen: list[DataSet]) -> list[DataSet]:
    """Random bools never hide a whole tile, nor all of a row's large values."""
    masks = {
        name: drawing.make_source("masks", type_, drawing.draw_runs)
        for name in find_free_inputs(program)
        if (type_ := program.sources[name].type).dtype.kind == "bool"
        and type_.rank
        and int(type_.shape[-1]) >= _SHORTEST_MASK
    }
    sets = {each.name.removesuffix(FOR_ALL): each.sources for each in chosen}
    bases = [_find_start(sets), *[sets[name] for name in ("wide", "large") if name in sets][:1]]
    named = zip(MASKS, bases, strict=False)
    return [DataSet(name, {**base, **masks}) for name, base in named if masks]


def _choose_extents(program: Program) -> list[DataSet]:
    try:
        sizes = list(find_semantics(program).vary_extents())
    except SpecError:  # the given data has said so
        return []
    return [DataSet(name, *found) for name, found in zip(RESIZED, sizes, strict=False)]
