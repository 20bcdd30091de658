"""iree_linalg_ext's ops along one axis: scans, sorts and searches."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements, split_operands
from opspec.mlir.ops.floats import select
from opspec.mlir.ops.folds import fold_search
from opspec.mlir.syntax import Block, Op
from opspec.mlir.types import parse_type
from opspec.reference.bounded import Bounded, with_radius
from opspec.reference.ops.reductions import cumsum
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType


def _read_axis(op: Op) -> int:
    return parse_integers(op.get("dimension"))[0]


def _move_axis_to_front(m: Machine, op: Op, x: Value) -> Value:
    return m.move(lambda a: np.moveaxis(a, _read_axis(op), 0), x)


def _move_axis_back(m: Machine, op: Op, x: Value) -> Value:
    return m.move(lambda a: np.moveaxis(a, 0, _read_axis(op)), x)


def _concatenate(m: Machine, *parts: Value) -> Value:
    return m.move(lambda *arrays: np.concatenate(arrays), *parts)


def _cut(m: Machine, x: Value, at: slice | int | None) -> Value:
    return m.move(lambda a: a[at], x)


def _make_positions(m: Machine, x: Value, dtype: DType, base: int = 0) -> Value:
    return m.make_exact(np.broadcast_to(np.indices(x.shape, sparse=True)[0] + base, x.shape), dtype)


@implements("iree_linalg_ext.scan")
def _scan(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    x, start = _move_axis_to_front(m, op, operands[0]), operands[2]
    length = x.shape[0]
    if op.get("inclusive") != "true":
        x = _cut(m, _concatenate(m, _cut(m, start, None), x), slice(length))
    only = op.body.ops[0]
    is_plain = len(op.body.ops) == 2 and set(only.operands) == set(op.body.arguments)
    if (
        is_plain
        and only.name in ("arith.addf", "arith.addi")
        and x.dtype.bits == _read_result_bits(only)
    ):
        x = m.step("cumsum", lambda a: cumsum(a, 0, False, False, a.dtype, a.dtype), x)
    elif length:
        rows = [_cut(m, x, slice(1))]
        with m.count_turns(length) as turn:
            for position in range(1, length):
                turn()
                rows += m.run(op.body, [rows[-1], _cut(m, x, slice(position, position + 1))])
        x = _concatenate(m, *(m.broadcast(row, rows[0].shape) for row in rows))
    # IREE leaves the accumulator as it was unless it combines something.
    return [
        _move_axis_back(m, op, x),
        _cut(m, x, -1) if length > 1 else m.leave_open(start, np.array(length)),
    ]


def _read_result_bits(op: Op) -> int:
    return parse_type(op.result_types[0]).bits


@implements("iree_linalg_ext.arg_compare")
def _arg_compare(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    if op.get("operandSegmentSizes").count(",") == 4:
        (x,), given, (best,), (index,), base = split_operands(op, operands)
    else:
        (x,), given, (best, index), base = operands[:1], [], operands[1:3], operands[3:]
    x = _move_axis_to_front(m, op, x)
    places = (
        _move_axis_to_front(m, op, *given)
        if given
        else _make_positions(m, x, index.dtype, *map(m.read_integer, base))
    )

    def combine(old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        (wins,) = m.run(op.body, [new[0], old[0]])
        return [select(m, wins, a, b) for a, b in zip(new, old, strict=True)]

    return fold_search(m, combine, [best, index], [x, places])


class _Sorting:
    """The order of some lines under a comparator, which takes two elements of each key in turn."""

    def __init__(self, m: Machine, comparator: Block, keys: Sequence[Value], ranks: Array) -> None:
        """Ties go to the lower rank."""
        self._machine, self._comparator, self._keys = m, comparator, keys
        self.order = self._sorted(ranks)

    def taken(self, x: Value, is_key: bool, is_stable: bool = True) -> Value:
        m, doubtful = self._machine, self._doubtful()
        y = m.move(lambda a: np.take_along_axis(a, self.order, 0), x)
        if is_key and doubtful.any():
            # A value moves no further than the most that any in its line can.
            reach = np.where(doubtful, x.bounded.radius.max(0), 0)
            return m.step("maximum", lambda a: with_radius(a, reach), y)
        if not is_key and not is_stable and len(self.order) > 1:
            tied = self._side(self.order[:-1], self.order[1:]) == 0
            edge = np.zeros_like(tied[:1])
            doubtful = doubtful | np.concatenate([tied, edge]) | np.concatenate([edge, tied])
        return y if is_key else m.leave_open(y, doubtful)

    def _side(self, first: Array, second: Array) -> Array:
        """1 where the first goes before the second, -1 where after, and 0 for a tie."""
        m = self._machine
        pairs = [
            [
                m.make_exact(np.take_along_axis(key.array, at, 0), key.dtype)
                for at in (first, second)
            ]
            for key in self._keys
        ]
        before, after = (
            m.run(self._comparator, [x for pair in pairs for x in pair[::step]])[0].array
            for step in (1, -1)
        )
        return np.broadcast_to(before.astype(np.int8) - after, first.shape)

    def _sorted(self, ranks: Array) -> Array:
        """By Batcher's merge exchange, whose comparisons in one round are independent."""
        length = len(ranks)
        order = np.array(
            np.broadcast_to(np.indices(list(ranks.shape), sparse=True)[0], ranks.shape)
        )
        top = 1 << max((length - 1).bit_length() - 1, 0)
        for bit in (top >> shift for shift in range(top.bit_length())):
            span, wanted, gap = top, 0, bit
            while gap:
                low = np.flatnonzero(np.arange(max(length - gap, 0)) & bit == wanted)
                first, second = order[low], order[low + gap]
                side = self._side(first, second)
                later = np.take_along_axis(ranks, first, 0) > np.take_along_axis(ranks, second, 0)
                swaps = (side < 0) | (side == 0) & later
                order[low] = np.where(swaps, second, first)
                order[low + gap] = np.where(swaps, first, second)
                span, wanted, gap = span // 2, bit, span - bit
        return order

    def _doubtful(self) -> Array:
        """The places whose interval meets that of another place."""
        doubtful = np.zeros(self.order.shape, bool)
        used = {name for op in self._comparator.ops for name in op.uses}
        for key, name in zip(self._keys, list(self._comparator.arguments)[::2], strict=True):
            if key.bounded.error and name in used and len(self.order) > 1:
                doubtful |= np.take_along_axis(_mark_overlapping(key.bounded), self.order, 0)
        return doubtful


def _mark_overlapping(x: Bounded) -> Array:
    order = np.argsort(x.value, 0)
    value, radius = (np.take_along_axis(a, order, 0) for a in (x.value, x.radius))
    high = np.fmax.accumulate(value + radius)[:-1]
    low = np.fmin.accumulate((value - radius)[::-1])[::-1][1:]
    exact_tie = (high == low) & (radius[:-1] == 0) & (radius[1:] == 0)
    meets, edge = (high >= low) & ~exact_tie, np.zeros_like(value[:1], bool)
    marked = np.concatenate([meets, edge]) | np.concatenate([edge, meets])
    return np.take_along_axis(marked | np.isinf(radius).any(0), np.argsort(order, 0), 0)


@implements("iree_linalg_ext.sort")
def _sort(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    count = len(op.results)
    keys = [_move_axis_to_front(m, op, x) for x in operands[:count]]
    m.trace.readers.setdefault("less", set()).update(keys[0].origins)
    sorting = _Sorting(
        m, op.body, keys, _make_positions(m, keys[0], parse_type("index").held).array
    )
    used = {name for each in op.body.ops for name in each.uses}
    compared = [name in used for name in list(op.body.arguments)[::2]]
    is_stable = op.get("is_stable") != "false"
    return [
        _move_axis_back(
            m,
            op,
            sorting.taken(x, is_key and (sum(compared) == 1 or not x.bounded.error), is_stable),
        )
        for x, is_key in zip(keys, compared, strict=True)
    ]


@implements("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2")
def _top_k(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    x, *given = (_move_axis_to_front(m, op, each) for each in operands[: -len(op.results)])
    best, *indices = (_move_axis_to_front(m, op, each) for each in operands[-len(op.results) :])
    m.trace.readers.setdefault("less", set()).update(x.origins)
    places = given[0] if given else _make_positions(m, x, parse_type(op.result_types[-1]).held)
    keeps_ties = op.name.endswith("topk")  # in the order of their indices
    if op.name.endswith("topk"):  # what its results hold at first takes part
        x, places = _concatenate(m, best, x), _concatenate(m, indices[0], places)
    sorting = _Sorting(m, op.body, [x], places.array)
    found = [
        sorting.taken(x, True),
        replace(sorting.taken(places, False, keeps_ties), origins=frozenset()),
    ]
    results = [
        _move_axis_back(m, op, _cut(m, y, slice(best.shape[0]))) for y in found[: len(op.results)]
    ]
    is_ordered = op.name.endswith("topk") or op.get("is_sorted") or best.shape[0] < 2
    return [m.leave_open(y, np.array(not is_ordered), "leaves its order open") for y in results]
