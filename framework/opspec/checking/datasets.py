"""The further data sets of a check, which start from tensors that are like the caller's."""

import dataclasses
import math
from collections.abc import Collection, Mapping

import numpy as np

from opspec.checking.pair import Caller
from opspec.frontends.traced import Slot, Traced
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec.verdict.datasets.further import Choice, DataSet, choose_data_sets
from opspec.verdict.datasets.naming import ALIKE, FOR_ALL, REPEATS, SIGNED
from opspec.verdict.datasets.probing import probe
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import F64

# An additive mask hides a position with -inf, or with a number at least this far below zero.
_MASKED = -9e3
# For biases that start as zeros. Larger ones would drown what the weights compute.
_BIAS_SIZE = 0.1


def choose_further_data(traced: Traced, matched: Collection[str], reference: Caller) -> Choice:
    """`matched` names the tensors that the kernel gets too."""
    arguments = reference.arguments

    def resolve_overlaps(data_set: DataSet) -> DataSet:
        held = arguments.resolve_overlaps(data_set.put_into(traced.program).inputs)
        return dataclasses.replace(data_set, sources={n: hold_array(x) for n, x in held.items()})

    choice = _choose(traced, matched, reference.backward_data_sets)
    if not arguments.may_overlap:
        return choice
    return dataclasses.replace(choice, data_sets=list(map(resolve_overlaps, choice.data_sets)))


def _choose(traced: Traced, matched: Collection[str], of_backward: Collection[str]) -> Choice:
    chosen = []
    program = traced.program
    slots = {each.name: each for each in (*traced.arguments.values(), *traced.state.values())}
    varied = [s for s in slots.values() if s.name in matched and _may_vary(program, s)]
    types = {name: program.sources[name].type for name in traced.cotangents.values()}
    cotangents = {name: Source("normal", type_, (0.0, 0.5)) for name, type_ in types.items()}
    ranged = {slot.name: _draw_in_range(program, slot) for slot in varied} | cotangents
    free = {s.name: _draw_freely(program, s) for s in varied if not _keeps_range(traced, s)}
    template = _free_what_stays_finite(program, ranged, free, slots)
    if ranged:
        chosen.append(DataSet(SIGNED, _draw_again(template, ranged, SIGNED)))
        alike = dataclasses.replace(program, sources={**program.sources, **ranged})
        if any(slots[name].kind == "argument" and _has_one_sign(program, name) for name in free):
            chosen.append(DataSet(ALIKE, _draw_again(alike, ranged, ALIKE)))
    indices = (name for name, slot in slots.items() if slot.is_index and slot.kind == "argument")
    if repeats := {name: hold_array(_repeat_indices(program, name)) for name in indices}:
        chosen.append(DataSet(REPEATS, {**_draw_again(template, ranged, REPEATS), **repeats}))
    if cotangents:
        chosen += [DataSet(n, _draw_again(template, ranged, n)) for n in of_backward]
    # The search finds its point with the template's other inputs, so those stay as they are.
    start = {name: template.sources[name] for name in ranged}
    found = choose_data_sets(template) if ranged else Choice()
    for each in found.data_sets:
        name, sources = each.name.removesuffix(FOR_ALL), {**start, **each.sources}
        chosen.append(dataclasses.replace(each, name=name, sources=sources))
    return Choice(chosen, found.warnings, found.left_out).fit_budget(program)


def _may_vary(program: Program, slot: Slot) -> bool:
    """Floats do, but for masks and for the tables that a kernel may have built in."""
    x = program.inputs[slot.name]
    if not (program.sources[slot.name].type.dtype.is_float and x.size):
        return False
    low, high = float(x.min()), float(x.max())
    if slot.kind == "buffer":  # statistics, or a scale that has yet to be loaded
        is_statistic = slot.label.rpartition(".")[2].startswith("running_")
        return bool(slot.update) or is_statistic or (low == high and math.isfinite(low))
    is_mask = (low, high) == (0, 1) or (low <= _MASKED and high == 0)
    return slot.kind == "parameter" or not (is_mask and ((x == x.min()) | (x == x.max())).all())


def _keeps_range(traced: Traced, slot: Slot) -> bool:
    x = traced.program.inputs[slot.name]
    is_probability = traced.asserts_probabilities and x.min() >= 0 and x.max() <= 1
    return (slot.is_nonnegative and slot.kind == "buffer") or bool(is_probability)


def _has_one_sign(program: Program, name: str) -> bool:
    x = _list_finite(program.inputs[name])
    return bool(x.min() >= 0 or x.max() <= 0)


def _list_finite(x: Array) -> Array:
    wide = x.astype(np.float64).reshape(-1)
    finite = wide[np.abs(wide) < 1e30]  # the lowest number of a dtype stands for -inf
    return finite if finite.size else np.zeros(1)


def _choose_spread(type_: TensorType, slot: Slot, value: float) -> float:
    """For a tensor that holds one value throughout, as a norm's weight does at first."""
    if value or slot.kind == "argument":
        return abs(value) / 2 or 1.0
    return _BIAS_SIZE if type_.rank < 2 else math.sqrt(int(type_.shape[0]) / type_.size)


def _draw_in_range(program: Program, slot: Slot) -> Source:
    type_, x = program.sources[slot.name].type, _list_finite(program.inputs[slot.name])
    low, high = float(x.min()), float(x.max())
    if low == high:
        spread = _choose_spread(type_, slot, low)
        low, high = (low - spread, high + spread) if low else (0.0, spread)
        high = min(high, 1.0) if slot.kind == "argument" and 0 < x[0] <= 1 else high
    return Source("uniform", type_, (low, high))


def _draw_freely(program: Program, slot: Slot) -> Source:
    """An argument gets both signs, for a kernel that takes a shortcut with the caller's."""
    type_, x = program.sources[slot.name].type, _list_finite(program.inputs[slot.name])
    mean, spread = float(x.mean()), float(x.std()) if x.min() < x.max() else 0.0
    if slot.kind == "argument":
        return Source("normal", type_, (0.0, math.hypot(mean, spread) or 1.0))
    return Source("normal", type_, (mean, spread or _choose_spread(type_, slot, mean)))


def _free_what_stays_finite(
    program: Program,
    ranged: Mapping[str, Source],
    free: Mapping[str, Source],
    slots: Mapping[str, Slot],
) -> Program:
    """The program with drawn inputs. One that would leave an op's domain keeps its range."""

    def put(sources: Mapping[str, Source]) -> Program:
        return dataclasses.replace(program, sources={**program.sources, **ranged, **sources})

    def count_strays(other: Program) -> int:
        return len(probe(other, other.inputs).strays)

    if not free or not count_strays(put(free)):
        return put(free)
    # Parameters are tried together, as there may be hundreds.
    groups = [[name] for name in free if slots[name].kind == "argument"]
    groups += [[name for name in free if slots[name].kind != "argument"]]
    kept: dict[str, Source] = {}
    least = count_strays(put(kept))
    for group in filter(None, groups):
        more = kept | {name: free[name] for name in group}
        kept = more if count_strays(put(more)) <= least else kept
    return put(kept)


def _draw_again(program: Program, names: Collection[str], data_set: str) -> dict[str, Source]:
    """With other values than any other data set has."""
    return {n: hold_array(program.array(f"{n} {data_set}", program.sources[n])) for n in names}


def _repeat_indices(program: Program, name: str) -> Array:
    """The caller's own values, with the first of them by far the most common, as words are.

    Negative ones are often padding, and stay where they are. Indices that were sorted still are.
    """
    x = program.inputs[name].copy()
    own = x[x >= 0]
    if own.size:
        shares = Source("uniform", TensorType(F64, own.shape), (0, 1)).array(name, program.seed)
        picked = own[(own.size * shares**8).astype(np.int64)]
        x[x >= 0] = np.sort(picked) if (own[1:] >= own[:-1]).all() else picked
    return x
