"""Index arithmetic, and reads and writes at computed positions."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from opspec.mlir.affine import map_of
from opspec.mlir.literals import integers
from opspec.mlir.machine import Machine, Value, means, segments
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.propagation import Formula, mapped
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import I64


def computed(m: Machine, formula: Formula, *operands: Value) -> Value:
    if not operands:
        return m.exact(formula())
    return m.step("floor_divide", lambda *xs: mapped(formula, *xs, dtype=I64), *operands)


def grid(m: Machine, shape: Shape) -> list[Value]:
    """Each element's index along each axis."""
    return [m.exact(each) for each in np.indices(shape, sparse=True)]


def outside(at: Sequence[Value], shape: Shape) -> Array:
    beyond = ((i.array < 0) | (i.array >= n) for i, n in zip(at, shape, strict=True))
    return reduce(np.logical_or, beyond, np.array(False))


def doubtful(at: Sequence[Value]) -> Array:
    return reduce(np.logical_or, (i.bounded.radius > 0 for i in at), np.array(False))


def ask_in_range(m: Machine, at: Sequence[Value], shape: Shape) -> None:
    for index, extent in zip(at, shape, strict=True):
        m.needs(index, 0, extent - 1, outside([index], (extent,)))


def read(m: Machine, x: Value, at: Sequence[Value], cause: str = "reads out of range") -> Value:
    ask_in_range(m, at, x.shape)
    beyond = outside(at, x.shape)
    if x.array.size:
        inside = tuple(np.clip(i.array, 0, n - 1) for i, n in zip(at, x.shape, strict=True))
        y = m.move(lambda a: a[inside], x, repeats=_repeats(x, inside))
    else:
        y = m.value(Bounded(np.zeros(beyond.shape), x.dtype))
    return m.unknown(m.unknown(y, beyond, cause), doubtful(at))


def _repeats(x: Value, at: tuple[Array, ...]) -> bool:
    if x.bounded.error is None:
        return False
    seen = np.zeros(x.shape, bool)
    seen[at] = True
    return bool(np.count_nonzero(seen) < np.broadcast(0, *at).size)


def written(m: Machine, x: Value, at: tuple[Array | slice, ...], new: Value) -> Value:
    def write(a: Array, b: Array) -> Array:
        y = np.array(a, np.result_type(a, b))
        y[at] = b
        return y

    return m.move(write, x, new)


@means("tensor.extract", "flow.tensor.load")
def _extract(m: Machine, op: Op, operands: list[Value]) -> Value:
    x = operands[0]
    return read(m, x, operands[len(operands) - x.array.ndim :] if x.array.ndim else [])


@means("tensor.insert", "flow.tensor.store")
def _insert(m: Machine, op: Op, operands: list[Value]) -> Value:
    new, x, *rest = operands
    at = rest[len(rest) - x.array.ndim :]
    ask_in_range(m, at, x.shape)
    if outside(at, x.shape).any():
        return m.unknown(x, np.array(True), "writes out of range")
    y = written(m, x, tuple(np.array(i.array.item()) for i in at), new)
    return m.unknown(y, doubtful(at))


@means("linalg.index", "iree_linalg_ext.index")
def _index(m: Machine, op: Op, operands: list[Value]) -> Value:
    (loop,) = integers(op.get("dim"))
    return m.exact(np.indices(m.loops, sparse=True)[loop])


@means("affine.apply", "affine.min", "affine.max")
def _affine(m: Machine, op: Op, operands: list[Value]) -> Value:
    apply, pick = map_of(op.get("map")), np.minimum if op.name == "affine.min" else np.maximum
    return computed(m, lambda *at: reduce(pick, apply(at)), *operands)


def _basis(m: Machine, op: Op, dynamic: Sequence[Value], count: int) -> list[int]:
    """The extents of all but the first of `count` digits."""
    static = op.get("static_basis")
    basis = m.mixed(op, "static_basis", dynamic) if static else list(map(m.whole, dynamic))
    return basis[len(basis) - count + 1 :]


@means("affine.linearize_index")
def _linearize(m: Machine, op: Op, operands: list[Value]) -> Value:
    digits, dynamic = segments(op, operands)
    basis = _basis(m, op, dynamic, len(digits))

    def formula(total: Array, *rest: Array) -> Array:
        for digit, extent in zip(rest, basis, strict=True):
            total = total * extent + digit
        return total

    return computed(m, formula, *digits)


@means("affine.delinearize_index")
def _delinearize(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    rest, digits = operands[0], []
    for extent in map(m.exact, reversed(_basis(m, op, operands[1:], len(op.results)))):
        digits.append(computed(m, np.mod, rest, extent))
        rest = computed(m, np.floor_divide, rest, extent)
    return [rest, *reversed(digits)]
