"""linalg.generic and the named ops."""

import numpy as np

from opspec.mlir.literals import integers
from opspec.mlir.machine import Machine, Value, means
from opspec.mlir.ops.folds import folded
from opspec.mlir.ops.named import indexing_maps
from opspec.mlir.ops.nests import Nest
from opspec.mlir.ops.sums import added_up
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import divide, subtract
from opspec.reference.ops.functions import exp
from opspec.reference.ops.reductions import reduce_sum
from opspec_lowering.graph.errors import require


@means("linalg.*")
def _structured(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    maps = indexing_maps(op) if op.regions else None
    require(maps, "the evaluator lacks this op")
    require(op.results, "the evaluator takes tensors, not buffers")
    nest = Nest(m, op, operands, maps or [])
    if 0 in nest.loops:
        return [nest.operands[total] for total in nest.totals]
    outer, m.loops = m.loops, nest.loops
    try:
        return [nest.stored(total, y) for total, y in zip(nest.totals, _results(nest), strict=True)]
    finally:
        m.loops = outer


def _results(nest: Nest) -> list[Value]:
    yielded = dict(zip(nest.totals, nest.body.yielded, strict=True))
    if not any(map(nest.reduced, nest.totals)):
        return nest.values(list(yielded.values()))
    done = {}
    for total, name in yielded.items():
        others = set(nest.totals) - {total}
        if others.isdisjoint(nest.depends(name)) and all(
            total not in nest.depends(yielded[other]) for other in others
        ):
            done[total] = added_up(nest, total, name) or folded(nest, {total: name})[0]
    joint = {total: name for total, name in yielded.items() if total not in done}
    done.update(zip(joint, folded(nest, joint) if joint else (), strict=True))
    return [done[total] for total in nest.totals]


@means("linalg.softmax")
def _softmax(m: Machine, op: Op, operands: list[Value]) -> Value:
    (axis,), x = integers(op.get("dimension")), operands[0]
    shifted = m.step("subtract", lambda a: subtract(a, _peak(a, axis)), x)
    powers = m.step("exp", exp, shifted)  # each step is in the op's own dtype
    total = m.step("reduce_sum", lambda a: reduce_sum(a, (axis,), True, a.dtype, a.dtype), powers)
    return m.step("divide", divide, powers, total)


def _peak(x: Bounded, axis: int) -> Bounded:
    """Whichever maximum the device finds, softmax cancels it."""
    return Bounded(x.value.max(axis, keepdims=True, initial=-np.inf), x.dtype)
