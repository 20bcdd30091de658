"""linalg.generic and the named ops."""

import numpy as np

from opspec.mlir.affine import parse_maps
from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.folds import fold_nest
from opspec.mlir.ops.named import find_indexing_maps
from opspec.mlir.ops.nests import Nest
from opspec.mlir.ops.sums import match_reduction, reduce_extreme
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import divide, multiply, subtract
from opspec.reference.ops.functions import exp, exp2
from opspec.reference.ops.reductions import reduce_sum
from opspec_lowering.graph.errors import require


@implements("linalg.*")
def _structured(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    maps = find_indexing_maps(op) if op.regions else None
    require(maps, "the evaluator lacks this op")
    require(op.results, "the evaluator takes tensors, not buffers")
    return _run_nest(Nest(m, op, operands, maps or []))


def _run_nest(nest: Nest) -> list[Value]:
    m = nest.machine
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
        if name == total:
            done[total] = nest.element(total)
        elif others.isdisjoint(nest.depends(name)) and all(
            total not in nest.depends(yielded[other]) for other in others
        ):
            done[total] = match_reduction(nest, total, name) or fold_nest(nest, {total: name})[0]
    joint = {total: name for total, name in yielded.items() if total not in done}
    done.update(zip(joint, fold_nest(nest, joint) if joint else (), strict=True))
    return [done[total] for total in nest.totals]


@implements("iree_linalg_ext.exp_reduction")
def _exp_reduction(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    """The body sees 2^(x - maximum) for its first input, and totals that are scaled alike."""
    maps = parse_maps(op.get("indexing_maps"))
    nest = Nest(m, op, operands, maps)
    scores, first = next(iter(nest.operands)), nest.totals[0]
    peak = reduce_extreme(nest, first, scores, largest=True)

    def weigh(name: str) -> Value:
        return m.step("exp2", exp2, m.step("subtract", subtract, nest.element(name), peak))

    new = {scores: weigh(scores), first: peak}
    for total in map(nest.totals.__getitem__, parse_integers(op.get("exp_reduced_operands"))):
        new[total] = m.step("multiply", multiply, nest.element(total), weigh(first))
    given = [
        nest.stored(name, new[name]) if name in new else x for name, x in nest.operands.items()
    ]
    return _run_nest(Nest(m, op, given, maps))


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
