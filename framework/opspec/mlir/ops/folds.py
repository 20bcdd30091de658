"""Any other reduction, by running its body: in pairs where the order cannot matter."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opspec.mlir.machine import Machine, Value
from opspec.mlir.ops.nests import Nest
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import require

Combine = Callable[[Sequence[Value], Sequence[Value]], list[Value]]

# A search of up to this many elements always goes in order.
_SHORT = 64
_EXTREMES = {
    f"arith.{end}{kind}"
    for end in ("max", "min")
    for kind in ("imumf", "numf", "imumnumf", "si", "ui")
}
_LOGIC = {"arith.andi", "arith.ori", "arith.xori"}
_ASSOCIATIVE = _EXTREMES | _LOGIC | {"arith.addi", "arith.muli"}
_SEARCHING = _EXTREMES | _LOGIC | {"arith.select", "arith.cmpf", "arith.cmpi"}


def fold_search(
    m: Machine, combine: Combine, start: Sequence[Value], lines: Sequence[Value]
) -> list[Value]:
    """Folds the first axis of `lines`. A NaN, or an odd body, can make the order matter."""
    fold = _fold_in_pairs if _is_associative(m, combine, start, lines) else _fold_in_order
    return fold(m, combine, start, lines, lines[0].shape[0])


def _is_associative(
    m: Machine, combine: Combine, start: Sequence[Value], lines: Sequence[Value]
) -> bool:
    """For each two neighbours, after the element before them and after the start."""
    first = [m.make_exact(x.array, x.dtype) for x in start]
    places = np.arange(lines[0].shape[0] - 1)
    before, a, b = (
        [m.make_exact(x.array[np.maximum(places + n, 0)], x.dtype) for x in lines]
        for n in (-1, 0, 1)
    )
    with m.unwatched():
        pair = combine(a, b)
        return all(
            ((x.array == y.array) | (x.array != x.array) & (y.array != y.array)).all()
            for total in (first, before)
            for x, y in zip(combine(combine(total, a), b), combine(total, pair), strict=True)
        )


def _fold_in_order(
    m: Machine, combine: Combine, start: Sequence[Value], lines: Sequence[Value], length: int
) -> list[Value]:
    with m.count_turns(length) as turn:
        for position in range(length):
            turn()
            start = combine(start, [m.move(lambda a, n=position: a[n], x) for x in lines])
    return list(start)


def _fold_in_pairs(
    m: Machine, combine: Combine, start: Sequence[Value], lines: Sequence[Value], length: int
) -> list[Value]:
    """The earlier elements are always on the left."""

    def cut(at: slice | int) -> list[Value]:
        return [m.move(lambda a: a[at], x) for x in lines]

    ends = []
    while (length := lines[0].shape[0]) > 1:
        if length % 2:
            ends.append(cut(-1))
        lines = combine(cut(slice(0, length - 1, 2)), cut(slice(1, length, 2)))
    totals = list(start)
    for part in [*([cut(0)] if length else []), *reversed(ends)]:
        totals = combine(totals, part)
    return totals


def fold_nest(nest: Nest, yielded: Mapping[str, str]) -> list[Value]:
    """`yielded` names each total's next value."""
    m, totals, wanted = nest.machine, list(yielded), list(yielded.values())
    axes, kept = nest.reduced(totals[0]), nest.kept(totals[0])
    require(
        all(nest.reduced(total) == axes for total in totals),
        "the evaluator needs results that depend on each other to be reduced along the same loops",
    )
    length = math.prod(nest.loops[axis] for axis in axes)
    start = [nest.element(total) for total in totals]

    def lines(names: Sequence[str]) -> list[Value]:
        def move(a: Array) -> Array:
            return np.moveaxis(a, axes, range(len(axes))).reshape(length, *kept)

        return [m.move(move, m.broadcast(x, nest.loops)) for x in nest.values(names)]

    def running(terms: Sequence[str]) -> Combine:
        scalars = {name: x for name, x in nest.operands.items() if not nest.maps[name].results}

        def combine(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
            known = dict(zip([*totals, *terms], [*left, *right], strict=True))
            return m.compute(nest.body, wanted, scalars | known)

        return combine

    if terms := _find_terms(nest, yielded, length):
        is_one_op = len(nest.body.cone(wanted, [*terms, *totals])) == 1
        each, combine = lines(terms), running(terms)
        if is_one_op and nest.body.makers[wanted[0]].name in _ASSOCIATIVE:
            return _fold_in_pairs(m, combine, start, each, length)
        return fold_search(m, combine, start, each)
    terms = _find_frontier(nest, wanted, totals)
    return _fold_in_order(m, running(terms), start, lines(terms), length)


def _find_frontier(nest: Nest, wanted: Sequence[str], totals: Sequence[str]) -> list[str]:
    """The values that vary and do not depend on the totals, but that the totals depend on."""

    def is_free(name: str) -> bool:
        return nest.depends(name).isdisjoint(totals)

    inner = [op for op in nest.body.cone(wanted) if not all(map(is_free, op.results))]
    require(
        not any(each.name == "linalg.index" for op in inner for each in op.nested()),
        "the evaluator lacks linalg.index inside a branch or a loop of a reduction",
    )
    names = {*wanted, *(name for op in inner for name in op.uses)}
    return sorted(name for name in names if is_free(name) and nest.varying(name))


def _find_terms(nest: Nest, yielded: Mapping[str, str], length: int) -> list[str] | None:
    """For each total, what it is combined with, if the body may combine two totals as well."""
    makers, totals = nest.body.makers, set(yielded)

    def leaves(name: str) -> set[str]:
        op = makers.get(name)
        if op is None or nest.depends(name).isdisjoint(totals):
            return {name}
        return set().union(*map(leaves, op.operands[op.name == "arith.select" :]))

    if len(nest.body.ops) > _SHORT:
        return None
    found = [leaves(name) - {total} for total, name in yielded.items()]
    terms = [name for each in found for name in each]
    if any(len(each) != 1 for each in found) or len({*terms, *totals}) != 2 * len(totals):
        return None
    ops = [op for op in nest.body.cone(yielded.values(), [*terms, *totals]) if op.operands]
    others = {name for op in ops for name in op.uses} - {n for op in ops for n in op.results}
    if not totals <= others or any(map(nest.varying, others - {*terms, *totals})):
        return None
    names = [op.name for op in ops]
    is_search = length > _SHORT and _SEARCHING.issuperset(names)
    return terms if is_search or (len(names) == 1 and names[0] in _ASSOCIATIVE) else None
