"""Moves that shrink shapes.

Nothing here knows which extents an op ties together. An extent is lowered together with those
that might be tied to it, in other tensors and in attributes, and the shape rules pick out the
combinations that hold.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.tools.reduce.editing import (
    attributes,
    changed,
    edited,
    holding,
    integers_in,
    with_integers,
)
from opspec.tools.reduce.passes import Moves
from opspec_lowering.graph import Node, TensorType
from opspec_lowering.graph.extents import Dynamic, is_dynamic

# Attributes that count axes and not elements.
_AXES = ("axis", "axes", "perm", "axis1", "axis2")
# Beyond this many possible partners, trying each two of them takes longer than a compile.
_MOST_PARTNERS = 16
Keep = Literal["head", "tail"]


class Place(NamedTuple):
    """A whole number in a source's shape, or in an attribute of a node."""

    tensor: str
    attribute: str  # empty for a source
    position: int


def _places(program: Program) -> dict[Place, int]:
    """Each with its magnitude, the sources' extents first and the largest of them first."""
    holders = {(name, ""): source.type for name, source in program.sources.items()}
    for node in program.graph.nodes:
        own = attributes(node).items()
        holders |= {(node.results[0].name, name): v for name, v in own if name not in _AXES}
    places = {
        Place(*holder, position): abs(int(number))
        for holder, value in holders.items()
        for position, number in enumerate(integers_in(value))
    }
    return dict(sorted(places.items(), key=lambda item: (bool(item[0].attribute), -item[1])))


def _resized(program: Program, sizes: Mapping[Place, int]) -> Program | None:
    """Only the types: a source that lists its data still has the old data."""

    def applied(tensor: str, attribute: str, value: Any) -> Any:
        positions = itertools.count()

        def replace(old: int) -> int:
            new = sizes.get(Place(tensor, attribute, next(positions)))
            if new is None:
                return old
            return Dynamic(new) if is_dynamic(old) and not attribute else -new if old < 0 else new

        return with_integers(value, replace)

    def node_with(node: Node) -> Node:
        name = node.results[0].name
        return changed(node, **{k: applied(name, k, v) for k, v in attributes(node).items()})

    touched = {place.tensor for place in sizes}
    sources = {
        name: dataclasses.replace(source, type=applied(name, "", source.type))
        for name, source in program.sources.items()
        if name in touched
    }
    nodes = [node_with(n) if n.results[0].name in touched else n for n in program.graph.nodes]
    smaller = edited(program, nodes, sources)
    return smaller if smaller and _empty_tensors(smaller) <= _empty_tensors(program) else None


def _empty_tensors(program: Program) -> int:
    refs = [*program.graph.inputs, *(ref for node in program.graph.nodes for ref in node.results)]
    return sum(ref.type.size == 0 for ref in refs)


def _with_data(
    old: Program, new: Program | None, folder: Path, keep: Keep | None = None
) -> Program | None:
    """Crops the data that cannot be generated anew, or with `keep` all of it."""
    if new is None:
        return None
    sources = dict(new.sources)
    for name, source in new.sources.items():
        before, shape = old.sources[name], tuple(map(int, source.type.shape))
        if before.type != source.type and (keep or source.generator in ("values", "load")):
            array = (old.inputs | old.constants)[name]
            if array.ndim == len(shape):
                array = array[tuple(slice(-n, None) if keep == "tail" else slice(n) for n in shape)]
            sources[name] = holding(array.reshape(shape), source.type, folder)
    return dataclasses.replace(new, sources=sources)


def _together(
    program: Program, places: Mapping[Place, int], lead: Place, new: int
) -> Iterator[tuple[frozenset[Any], Program]]:
    """The valid ways to set one number: with all that equal it, and with the fewest others."""
    old = places[lead]
    equal = {place: new for place, n in places.items() if n == old and (new or place.attribute)}
    others = {place: n for place, n in places.items() if place[:2] != lead[:2]}
    scaled = {p: n * new // old for p, n in others.items() if n and new and n * new % old == 0}
    shifted = {p: n - old + new for p, n in others.items() if n > old - new}
    pairs = [dict([partner]) for partner in dict.fromkeys([*scaled.items(), *shifted.items()])]
    few = scaled.items() if len(scaled) <= _MOST_PARTNERS else ()
    triples = [dict(two) for two in itertools.combinations(few, 2)]
    extents = {place: n for place, n in equal.items() if not place.attribute}

    def valid(groups: Sequence[Mapping[Place, int]]) -> Iterator[tuple[frozenset[Any], Program]]:
        for sizes in ({**group, lead: new} for group in groups):
            if smaller := _resized(program, sizes):
                yield frozenset(sizes.items()), smaller

    if old > 1:
        yield from valid([equal, extents] if not lead.attribute else [equal])
    alone: list[dict[Place, int]] = [{}]
    for groups in (alone, pairs[: 4 * _MOST_PARTNERS], triples, [scaled]):
        if found := list(itertools.islice(valid(groups), 3)):
            yield from found
            return


def shrink_extents(program: Program, folder: Path) -> Moves:
    places = _places(program)
    for cap in (2, 4, 16):
        capped = {place: cap for place, n in places.items() if n > cap}
        yield cap, _with_data(program, _resized(program, capped), folder)
    for lead, old in places.items():
        lowest = 0 if lead.attribute else 1
        steps = (old - max(old >> shift, 1) for shift in range(1, max(old.bit_length(), 2)))
        for new in sorted(n for n in {lowest, 1, 2, *steps} if lowest <= n < old):
            for move, smaller in _together(program, places, lead, new):
                yield move, _with_data(program, smaller, folder)


def crop_data(program: Program, folder: Path) -> Moves:
    """For a fault that needs certain values, which data generated for a new shape would lose."""
    places = _places(program)
    ends: tuple[Keep, ...] = ("head", "tail")
    for lead, old in places.items():
        for new in sorted({(old + 1) // 2, old - 1}) if old > 1 and not lead.attribute else ():
            for move, smaller in _together(program, places, lead, new):
                for keep in ends:
                    yield (move, keep), _with_data(program, smaller, folder, keep)


def drop_axes(program: Program, folder: Path) -> Moves:
    """Takes an extent of 1 out of one source, or out of all that have it in that place."""
    units = [
        (name, source.type.rank, axis)
        for name, source in program.sources.items()
        for axis, extent in enumerate(source.type.shape)
        if extent == 1
    ]
    for name, rank, axis in units:
        aligned = {other: at for other, count, at in units if count - at == rank - axis}
        renumbered = [_without_axis(node, axis, rank) for node in program.graph.nodes]
        for group, nodes in itertools.product((aligned, {name: axis}), (renumbered, None)):
            sources = {each: _squeezed(program.sources[each], at) for each, at in group.items()}
            move = (tuple(group.items()), rank, nodes is None)
            yield move, _with_data(program, edited(program, nodes, sources), folder)


def _squeezed(source: Source, axis: int) -> Source:
    shape = source.type.shape
    return dataclasses.replace(
        source, type=TensorType(source.type.dtype, shape[:axis] + shape[axis + 1 :])
    )


def _without_axis(node: Node, axis: int, rank: int) -> Node:
    def renumbered(n: int) -> int:
        return n - (n > axis) if n >= 0 else n + (n + rank < axis)

    def without(name: str, value: Any) -> Any:
        if name in _AXES:
            if isinstance(value, tuple):
                value = tuple(n for n in value if n not in (axis, axis - rank))
            return with_integers(value, renumbered)
        per_axis = isinstance(value, tuple) and (len(value) == rank or name == "index")
        return value[:axis] + value[axis + 1 :] if per_axis else value

    return changed(node, **{name: without(name, v) for name, v in attributes(node).items()})
