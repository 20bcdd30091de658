"""Index arithmetic, and reads and writes at computed positions."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from opspec.mlir.affine import parse_map
from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements, split_operands
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.propagation import Formula, map_elements
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import I64


def compute_index(m: Machine, formula: Formula, *operands: Value) -> Value:
    if not operands:
        return m.make_exact(formula())
    return m.step("floor_divide", lambda *xs: map_elements(formula, *xs, dtype=I64), *operands)


def make_index_grid(m: Machine, shape: Shape) -> list[Value]:
    """Each element's index along each axis."""
    return [m.make_exact(each) for each in np.indices(shape, sparse=True)]


def mark_outside(at: Sequence[Value], shape: Shape) -> Array:
    beyond = ((i.array < 0) | (i.array >= n) for i, n in zip(at, shape, strict=True))
    return reduce(np.logical_or, beyond, np.array(False))


def mark_doubtful(at: Sequence[Value]) -> Array:
    return reduce(np.logical_or, (i.bounded.radius > 0 for i in at), np.array(False))


def ask_in_range(m: Machine, at: Sequence[Value], shape: Shape) -> None:
    for index, extent in zip(at, shape, strict=True):
        m.note_need(index, 0, extent - 1, mark_outside([index], (extent,)))


def read_elements(
    m: Machine, x: Value, at: Sequence[Value], cause: str = "reads out of range"
) -> Value:
    ask_in_range(m, at, x.shape)
    beyond = mark_outside(at, x.shape)
    if x.array.size:
        inside = tuple(np.clip(i.array, 0, n - 1) for i, n in zip(at, x.shape, strict=True))
        y = m.move(lambda a: a[inside], x, repeats=_has_repeats(x, inside))
    else:
        y = m.make_value(Bounded(np.zeros(beyond.shape), x.dtype))
    return m.leave_open(m.leave_open(y, beyond, cause), mark_doubtful(at))


def _has_repeats(x: Value, at: tuple[Array, ...]) -> bool:
    if x.bounded.error is None:
        return False
    seen = np.zeros(x.shape, bool)
    seen[at] = True
    return bool(np.count_nonzero(seen) < np.broadcast(0, *at).size)


def write_elements(m: Machine, x: Value, at: tuple[Array | slice, ...], new: Value) -> Value:
    def write(a: Array, b: Array) -> Array:
        y = np.array(a, np.result_type(a, b))
        y[at] = b
        return y

    return m.move(write, x, new)


@implements("tensor.extract", "flow.tensor.load")
def _extract(m: Machine, op: Op, operands: list[Value]) -> Value:
    x = operands[0]
    return read_elements(m, x, operands[len(operands) - x.array.ndim :] if x.array.ndim else [])


@implements("tensor.insert", "flow.tensor.store")
def _insert(m: Machine, op: Op, operands: list[Value]) -> Value:
    new, x, *rest = operands
    at = rest[len(rest) - x.array.ndim :]
    ask_in_range(m, at, x.shape)
    if mark_outside(at, x.shape).any():
        return m.leave_open(x, np.array(True), "writes out of range")
    y = write_elements(m, x, tuple(np.array(i.array.item()) for i in at), new)
    return m.leave_open(y, mark_doubtful(at))


@implements("linalg.index", "iree_linalg_ext.index")
def _index(m: Machine, op: Op, operands: list[Value]) -> Value:
    (loop,) = parse_integers(op.get("dim"))
    return m.make_exact(np.indices(m.loops, sparse=True)[loop])


@implements("affine.apply", "affine.min", "affine.max")
def _affine(m: Machine, op: Op, operands: list[Value]) -> Value:
    apply, pick = parse_map(op.get("map")), np.minimum if op.name == "affine.min" else np.maximum
    return compute_index(m, lambda *at: reduce(pick, apply(at)), *operands)


def _read_basis(m: Machine, op: Op, dynamic: Sequence[Value], count: int) -> list[int]:
    """The extents of all but the first of `count` digits."""
    static = op.get("static_basis")
    basis = (
        m.read_mixed_list(op, "static_basis", dynamic)
        if static
        else list(map(m.read_integer, dynamic))
    )
    return basis[len(basis) - count + 1 :]


@implements("affine.linearize_index")
def _linearize(m: Machine, op: Op, operands: list[Value]) -> Value:
    digits, dynamic = split_operands(op, operands)
    basis = _read_basis(m, op, dynamic, len(digits))

    def formula(total: Array, *rest: Array) -> Array:
        for digit, extent in zip(rest, basis, strict=True):
            total = total * extent + digit
        return total

    y = compute_index(m, formula, *digits)
    if op.get("disjoint", "false") == "false":
        return y
    ask_in_range(m, digits[1:], (*basis,))
    return m.leave_open(y, mark_outside(digits[1:], (*basis,)), "breaks its promise disjoint")


@implements("affine.delinearize_index")
def _delinearize(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    rest, digits = operands[0], []
    for extent in map(m.make_exact, reversed(_read_basis(m, op, operands[1:], len(op.results)))):
        digits.append(compute_index(m, np.mod, rest, extent))
        rest = compute_index(m, np.floor_divide, rest, extent)
    return [rest, *reversed(digits)]
