"""linalg.generic and the named ops."""

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.folds import fold_nest
from opspec.mlir.ops.named import find_indexing_maps
from opspec.mlir.ops.nests import Nest
from opspec.mlir.ops.sums import match_reduction
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import divide, subtract
from opspec.reference.ops.functions import exp
from opspec.reference.ops.reductions import reduce_sum
from opspec_lowering.graph.errors import require


@implements("linalg.*")
def _structured(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    maps = find_indexing_maps(op) if op.regions else None
    require(maps, "the evaluator lacks this op")
    require(op.results, "the evaluator takes tensors, not buffers")
    nest = Nest(m, op, operands, maps or [])
    if 0 in nest.loops:
        return [nest.operands[total] for total in nest.totals]
    outer, m.loops = m.loops, nest.loops
    try:
        return [
            nest.stored(total, y)
            for total, y in zip(nest.totals, _compute_results(nest), strict=True)
        ]
    finally:
        m.loops = outer


def _compute_results(nest: Nest) -> list[Value]:
    yielded = dict(zip(nest.totals, nest.body.yielded, strict=True))
    if not any(map(nest.reduced, nest.totals)):
        return nest.values(list(yielded.values()))
    done = {}
    for total, name in yielded.items():
        others = set(nest.totals) - {total}
        if others.isdisjoint(nest.depends(name)) and all(
            total not in nest.depends(yielded[other]) for other in others
        ):
            done[total] = match_reduction(nest, total, name) or fold_nest(nest, {total: name})[0]
    joint = {total: name for total, name in yielded.items() if total not in done}
    done.update(zip(joint, fold_nest(nest, joint) if joint else (), strict=True))
    return [done[total] for total in nest.totals]


@implements("linalg.softmax")
def _softmax(m: Machine, op: Op, operands: list[Value]) -> Value:
    (axis,), x = parse_integers(op.get("dimension")), operands[0]
    shifted = m.step("subtract", lambda a: subtract(a, _find_peak(a, axis)), x)
    powers = m.step("exp", exp, shifted)  # each step is in the op's own dtype
    total = m.step("reduce_sum", lambda a: reduce_sum(a, (axis,), True, a.dtype, a.dtype), powers)
    return m.step("divide", divide, powers, total)


def _find_peak(x: Bounded, axis: int) -> Bounded:
    """Whichever maximum the device finds, softmax cancels it."""
    return Bounded(x.value.max(axis, keepdims=True, initial=-np.inf), x.dtype)
