"""Moves that shrink shapes.

Nothing here knows which extents an op ties together. An extent is lowered together with those
that might be tied to it, in other tensors and in attributes, and the shape rules pick out the
combinations that hold.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.tools.reduce.editing import (
    get_attributes,
    list_integers,
    map_integers,
    rebuild_program,
    store_array,
    with_arguments,
)
from opspec.tools.reduce.kind import Moves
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


def _find_places(program: Program) -> dict[Place, int]:
    """Each place with its magnitude, the sources' extents first and the largest of them first."""
    holders = {(name, ""): source.type for name, source in program.sources.items()}
    for node in program.graph.nodes:
        own = get_attributes(node).items()
        holders |= {(node.results[0].name, name): v for name, v in own if name not in _AXES}
    places = {
        Place(*holder, position): abs(int(number))
        for holder, value in holders.items()
        for position, number in enumerate(list_integers(value))
    }
    return dict(sorted(places.items(), key=lambda item: (bool(item[0].attribute), -item[1])))


def _resize(
    program: Program, sizes: Mapping[Place, int], keep: Keep | None = None
) -> Program | None:
    """Sets these numbers. A source that cannot be drawn anew is cropped, or with `keep` each."""

    def resize_value(tensor: str, attribute: str, value: Any) -> Any:
        positions = itertools.count()

        def replace(old: int) -> int:
            new = sizes.get(Place(tensor, attribute, next(positions)))
            if new is None:
                return old
            return Dynamic(new) if is_dynamic(old) and not attribute else -new if old < 0 else new

        return map_integers(value, replace)

    def resize_node(node: Node) -> Node:
        name = node.results[0].name
        return with_arguments(
            node, **{k: resize_value(name, k, v) for k, v in get_attributes(node).items()}
        )

    touched = {place.tensor for place in sizes}
    sources = {
        name: _crop_source(program, name, resize_value(name, "", source.type), keep)
        for name, source in program.sources.items()
        if name in touched
    }
    nodes = [resize_node(n) if n.results[0].name in touched else n for n in program.graph.nodes]
    smaller = rebuild_program(program, nodes, sources, keeps_unused=True)
    return (
        smaller
        if smaller and _count_empty_tensors(smaller) <= _count_empty_tensors(program)
        else None
    )


def _count_empty_tensors(program: Program) -> int:
    refs = [*program.graph.inputs, *(ref for node in program.graph.nodes for ref in node.results)]
    return sum(ref.type.size == 0 for ref in refs)


def _crop_source(program: Program, name: str, type_: TensorType, keep: Keep | None) -> Source:
    source, shape = program.sources[name], tuple(map(int, type_.shape))
    if source.type == type_ or not (keep or source.generator in ("values", "load", "held")):
        return dataclasses.replace(source, type=type_)
    array = (program.inputs | program.constants)[name]
    if array.ndim == len(shape):
        array = array[tuple(slice(-n, None) if keep == "tail" else slice(n) for n in shape)]
    return store_array(array.reshape(shape), type_)


def _list_resizings(
    program: Program, places: Mapping[Place, int], lead: Place, new: int
) -> Iterator[dict[Place, int]]:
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

    def keep_valid(groups: Sequence[Mapping[Place, int]]) -> Iterator[dict[Place, int]]:
        ways = ({**group, lead: new} for group in groups)
        return (sizes for sizes in ways if _resize(program, sizes))

    if old > 1:
        yield from keep_valid([equal, extents] if not lead.attribute else [equal])
    alone: list[dict[Place, int]] = [{}]
    for groups in (alone, pairs[: 4 * _MOST_PARTNERS], triples, [scaled]):
        if found := list(itertools.islice(keep_valid(groups), 3)):
            yield from found
            return


def shrink_extents(program: Program) -> Moves:
    places = _find_places(program)
    for cap in (2, 4, 16):
        capped = {place: cap for place, n in places.items() if n > cap}
        yield cap, _resize(program, capped)
    for lead, old in places.items():
        lowest = 0 if lead.attribute else 1
        steps = (old - max(old >> shift, 1) for shift in range(1, max(old.bit_length(), 2)))
        for new in sorted(n for n in {lowest, 1, 2, *steps} if lowest <= n < old):
            for sizes in _list_resizings(program, places, lead, new):
                yield frozenset(sizes.items()), partial(_resize, program, sizes)


def crop_data(program: Program) -> Moves:
    """For a fault that needs certain values, which data generated for a new shape would lose."""
    places = _find_places(program)
    ends: tuple[Keep, ...] = ("head", "tail")
    for lead, old in places.items():
        for new in sorted({(old + 1) // 2, old - 1}) if old > 1 and not lead.attribute else ():
            for sizes, keep in itertools.product(_list_resizings(program, places, lead, new), ends):
                yield (frozenset(sizes.items()), keep), partial(_resize, program, sizes, keep)


def drop_axes(program: Program) -> Moves:
    """Takes an extent of 1 out of one source, or out of all that have it in that place."""
    units = [
        (name, source.type.rank, axis)
        for name, source in program.sources.items()
        for axis, extent in enumerate(source.type.shape)
        if extent == 1
    ]
    for name, rank, axis in units:
        aligned = {other: at for other, count, at in units if count - at == rank - axis}
        renumbered = [_drop_axis(node, axis, rank) for node in program.graph.nodes]
        for group, nodes in itertools.product((aligned, {name: axis}), (renumbered, None)):
            sources = {each: _squeeze_source(program, each, at) for each, at in group.items()}
            move = (tuple(group.items()), rank, nodes is None)
            yield move, rebuild_program(program, nodes, sources)


def _squeeze_source(program: Program, name: str, axis: int) -> Source:
    type_ = program.sources[name].type
    shape = type_.shape[:axis] + type_.shape[axis + 1 :]
    return _crop_source(program, name, TensorType(type_.dtype, shape), None)


def _drop_axis(node: Node, axis: int, rank: int) -> Node:
    def renumber(n: int) -> int:
        return n - (n > axis) if n >= 0 else n + (n + rank < axis)

    def drop_in_attribute(name: str, value: Any) -> Any:
        if name in _AXES:
            if isinstance(value, tuple):
                value = tuple(n for n in value if n not in (axis, axis - rank))
            return map_integers(value, renumber)
        per_axis = isinstance(value, tuple) and (len(value) == rank or name == "index")
        return value[:axis] + value[axis + 1 :] if per_axis else value

    return with_arguments(
        node, **{name: drop_in_attribute(name, v) for name, v in get_attributes(node).items()}
    )
