"""A linalg op as a loop nest: its extents, its reads and its writes."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opspec.mlir.affine import AffineMap
from opspec.mlir.literals import describe_too_large
from opspec.mlir.machine import Machine, Mismatch, Value
from opspec.mlir.ops.indices import mark_outside, read_elements, write_elements
from opspec.mlir.syntax import Op
from opspec.program import limits
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.errors import require

View = Callable[[Array], Array]
_INDEX = "index"  # among what a value depends on: linalg.index


def infer_loop_extents(maps: Sequence[AffineMap], operands: Sequence[Value]) -> Shape:
    found: dict[int, tuple[int, Value, int]] = {}
    for indexing, x in zip(maps, operands, strict=True):
        for axis, (loop, extent) in enumerate(zip(indexing.plain, x.shape, strict=True)):
            if loop is not None and found.setdefault(loop, (extent, x, axis))[0] != extent:
                raise Mismatch(found[loop][0], extent, [found[loop][1:], (x, axis)])
    require(len(found) == maps[0].variables, "no operand gives the extent of one of its loops")
    return tuple(found[loop][0] for loop in sorted(found))


def align_with_loops(m: Machine, x: Value, indexing: AffineMap, order: Sequence[int]) -> Value:
    """With an axis for each of these loops, of extent 1 if it has none."""
    own = indexing.plain
    shape = [x.shape[own.index(n)] if n in own else 1 for n in order]
    axes = [own.index(n) for n in order if n in own]
    return m.move(lambda a: a.transpose(axes).reshape(shape), x)


class Nest:
    """A value of the body is named as in the IR, and has an axis for each loop."""

    def __init__(
        self, m: Machine, op: Op, operands: Sequence[Value], maps: Sequence[AffineMap]
    ) -> None:
        self.machine, self.body = m, op.body
        self.loops = infer_loop_extents(maps, operands)
        # linalg.map's body may have no argument for its result.
        names = [*op.body.arguments, "result"][: len(operands)]
        self.operands = dict(zip(names, operands, strict=True))
        self.maps = dict(zip(names, maps, strict=True))
        self.totals = names[len(names) - len(op.results) :]
        self._reads: dict[str, Value] = {}

    @cached_property
    def _depends(self) -> dict[str, frozenset[str]]:
        found = {name: frozenset([name]) for name in self.operands}
        for op in self.body.ops:
            indexed = {_INDEX for each in op.nested() if each.name == "linalg.index"}
            own = frozenset(indexed).union(*(found.get(name, ()) for name in op.uses))
            found.update(dict.fromkeys(op.results, own))
        return found

    def depends(self, name: str) -> frozenset[str]:
        """The body's arguments that a value is computed from."""
        return self._depends.get(name, frozenset())

    def varying(self, name: str) -> list[str]:
        """What makes a value differ from one point of the loops to another."""
        return [n for n in self.depends(name) if n == _INDEX or self.maps[n].results]

    def reduced(self, total: str) -> tuple[int, ...]:
        """The loops along which a result stays in place."""
        moving: Any = np.zeros(len(self.loops), bool)
        if linear := self.maps[total].linear:
            moving = linear[1].any(0)
        elif self.maps[total].results:
            moving = ~moving
        return tuple(loop for loop, n in enumerate(self.loops) if n > 1 and not moving[loop])

    def kept(self, total: str) -> Shape:
        reduced = self.reduced(total)
        return tuple(1 if loop in reduced else n for loop, n in enumerate(self.loops))

    def element(self, name: str) -> Value:
        """An argument of the body."""
        if name not in self._reads:
            m, x, indexing = self.machine, self.operands[name], self.maps[name]
            if x.bounded.is_given and x.bounded.error:  # nothing else that is given has an error
                m.blame("reads elements of a tensor.empty, which hold anything")
            if not indexing.results:
                self._reads[name] = x
            elif view := indexing.view(x.shape, self.loops):
                size = view(x.array).size
                require(size <= limits.MLIR_ELEMENTS, describe_too_large(size))
                self._reads[name] = m.move(view, x, repeats=size > x.array.size)
            else:
                self._require_room(name)
                self._reads[name] = read_elements(m, x, self._places(name))
        return self._reads[name]

    def _require_room(self, name: str) -> None:
        """As MLIR's verifier does where the extents are static."""
        x, indexing = self.operands[name], self.maps[name]
        lasts = indexing([extent - 1 for extent in self.loops]) if indexing.linear else []
        for axis, last in enumerate(lasts):
            if last >= x.shape[axis]:
                raise Mismatch(x.shape[axis], last + 1, [(x, axis)])

    def values(self, names: Sequence[str]) -> list[Value]:
        arguments = frozenset().union(*map(self.depends, names)) - {_INDEX}
        known = {name: self.element(name) for name in self.operands if name in arguments}
        used = np.broadcast_shapes(*(x.shape for x in known.values()))
        require(math.prod(used) <= limits.MLIR_ELEMENTS, describe_too_large(math.prod(used)))
        return self.machine.compute(self.body, names, known)

    def viewed(self, name: str) -> tuple[Value, View]:
        """A value as a tensor and a view of it, so that a sliding window takes no copy."""
        source, *others = self.varying(name) or [_INDEX]
        if not others and source != _INDEX:
            x = self.operands[source]
            if view := self.maps[source].view(x.shape, self.loops):
                known = {n: self.operands[n] for n in self.depends(name)}
                (y,) = self.machine.compute(self.body, [name], known)
                return self.machine.broadcast(y, x.shape), view
        return self.values([name])[0], lambda a: a.reshape(a.shape or (1,) * len(self.loops))

    def stored(self, total: str, y: Value) -> Value:
        """The result, with this value at each point of the loops that move through it."""
        m, x, order = self.machine, self.operands[total], self.maps[total].plain
        y = m.broadcast(y, self.kept(total))
        axes = [loop for loop in order if loop is not None]
        is_plain = all(n == 1 for loop, n in zip(order, x.shape, strict=True) if loop is None)
        if is_plain and y.array.size == x.array.size and len(set(axes)) == len(axes):
            return m.move(lambda a: np.moveaxis(a, axes, range(len(axes))).reshape(x.shape), y)
        at = self._places(total)
        if mark_outside(at, x.shape).any():
            return m.leave_open(x, np.array(True), "writes out of range")
        places = tuple(np.broadcast_to(each.array, y.shape) for each in at)
        distinct = np.unique(np.ravel_multi_index(places, x.shape)).size == y.array.size
        require(distinct, "the evaluator needs each point of its loops to have its own result")
        return write_elements(m, x, places, y)

    def _places(self, name: str) -> list[Value]:
        at = self.maps[name](np.indices(self.loops, sparse=True))
        return [self.machine.make_exact(each) for each in at]
