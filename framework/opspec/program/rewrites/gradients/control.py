"""Gradients of loops and branches, which are loops and branches too."""

from collections.abc import Collection, Sequence
from functools import partial

from opspec.program.bodies import replayed
from opspec.program.rewrites.gradients.backward import Gradients, differentiated, rule, zeros_like
from opspec.program.rewrites.registry import BuiltInOps, Term, listed, type_of
from opspec.program.symbols import ref_of
from opspec_lowering.graph import Graph

Terms = Sequence[Term]


def _called(ops: BuiltInOps, body: Graph, arguments: Terms) -> tuple[Term, ...]:
    return tuple(map(ops.symbol, replayed(ops.builder, body, list(map(ref_of, arguments)))))


def _through(ops: BuiltInOps, body: Graph, arguments: Terms, dys: Terms, wanted: Terms) -> Terms:
    found = differentiated(ops, partial(_called, ops, body, arguments), dys, wanted)
    return [zeros_like(ops, x) if g is None else g for x, g in zip(wanted, found, strict=True)]


def _places(tensors: Terms, active: Collection[str]) -> list[int]:
    return [n for n, x in enumerate(tensors) if ref_of(x).name in active]


def _at(tensors: Terms, places: Sequence[int]) -> list[Term]:
    return [tensors[n] for n in places]


def _spread(gradients: Terms, places: Sequence[int], count: int) -> list[Term]:
    found = dict(zip(places, gradients, strict=True))
    return [found.get(n) for n in range(count)]


def _parts(items: Terms, *counts: int) -> list[Terms]:
    """Runs of these lengths, and then the rest."""
    ends = [sum(counts[:n]) for n in range(len(counts) + 1)]
    return [items[start:stop] for start, stop in zip(ends, [*ends[1:], None], strict=True)]


@rule()
def cond(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    condition: Term,
    then: Graph,
    otherwise: Graph,
    args: Terms,
    active: Collection[str],
) -> Gradients:
    places = _places(args, active)
    sides = (
        partial(_through, ops, body, args, listed(dz), _at(args, places))
        for body in (then, otherwise)
    )
    return {"args": _spread(listed(ops.cond(condition, *sides)), places, len(args))}


@rule()
def scan(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    body: Graph,
    state: Terms | None,
    xs: Terms | None,
    args: Terms | None,
    reverse: bool,
    length: int | None,
    active: Collection[str],
) -> Gradients:
    """A second loop keeps each step's state. A third goes back over the steps, computes each one
    again, and carries the gradients of the state and the sums of those of `args`."""
    starts, sequences, others = state or (), xs or (), args or ()
    count = len(starts)
    floats = [n for n, x in enumerate(starts) if type_of(x).dtype.is_float]
    of_xs, of_args = _places(sequences, active), _places(others, active)

    def keeping(*given: Term) -> Terms:
        return [*_called(ops, body, [*given, *others])[:count], *given[:count]]

    def backward(*given: Term) -> Terms:
        carried, sums, before, items, dys = _parts(
            given, len(floats), len(of_args), count, len(sequences)
        )
        wanted = [*_at(before, floats), *_at(others, of_args), *_at(items, of_xs)]
        seeds = [*_spread(carried, floats, count), *dys]
        found = _through(ops, body, [*before, *items, *others], seeds, wanted)
        earlier, more, own = _parts(found, len(floats), len(of_args))
        return [*earlier, *(total + g for total, g in zip(sums, more, strict=True)), *own]

    kept = ops.scan(keeping, starts, sequences, None, reverse, length)[count:] if count else ()
    lasts, stacked = _parts(listed(dz), count)
    totals = [*_at(lasts, floats), *(zeros_like(ops, x) for x in _at(others, of_args))]
    made = ops.scan(backward, totals, [*kept, *sequences, *stacked], None, not reverse, length)
    firsts, sums, each = _parts(listed(made), len(floats), len(of_args))
    return {
        "state": _spread(firsts, floats, count),
        "xs": _spread(each, of_xs, len(sequences)),
        "args": _spread(sums, of_args, len(others)),
    }
