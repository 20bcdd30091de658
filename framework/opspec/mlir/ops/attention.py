"""iree_linalg_ext.attention."""

import math
from collections.abc import Sequence

from opspec.mlir.affine import AffineMap, parse_maps
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.nests import infer_loop_extents
from opspec.mlir.ops.tensors import reshape_value
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.ops.attention import attention
from opspec.reference.sums import cast_sum
from opspec_lowering.graph.errors import require


@implements("iree_linalg_ext.attention")
def _attention(m: Machine, op: Op, operands: list[Value]) -> Value:
    maps = parse_maps(op.get("indexing_maps"))
    loops = infer_loop_extents(maps, operands)
    require(
        not op.regions or op.body.yielded == tuple(op.body.arguments),
        "the evaluator lacks attention with a body that changes the scores",
    )
    require(all(None not in each.plain for each in maps), "the evaluator needs plain maps")
    q, k, v, _, *_, out = ({n for n in each.plain if n is not None} for each in maps)
    rows, columns = sorted(q & out - k - v), sorted(v & out - q - k)
    depth, keys = sorted(q & k - out), sorted(k & v - out)
    batch = sorted(out - {*rows, *columns})

    def matrices(position: int, first: Sequence[int], second: Sequence[int]) -> Value:
        x, order = operands[position], [*batch, *first, *second]
        x = m.broadcast(
            _align_with_loops(m, x, maps[position], order), tuple(loops[n] for n in order)
        )
        sizes = [math.prod(loops[n] for n in part) for part in (batch, first, second)]
        return reshape_value(m, x, sizes)

    given = [matrices(0, rows, depth), matrices(1, keys, depth), matrices(2, keys, columns)]
    given += [matrices(4, rows, keys)] if len(operands) == 6 else []
    scale, causal = float(operands[3].array), op.get("is_causal") in ("true", "unit")

    def formula(*xs: Bounded) -> Bounded:
        mask = xs[3] if len(xs) > 3 else None
        y = attention(xs[0], xs[1], xs[2], mask, causal, scale)
        return cast_sum(y, operands[-1].dtype)

    order = [*batch, *rows, *columns]
    y = reshape_value(
        m, m.step("attention", formula, *given, scale=scale), [loops[n] for n in order]
    )
    return m.move(lambda a: a.transpose([order.index(n or 0) for n in maps[-1].plain]), y)


def _align_with_loops(m: Machine, x: Value, indexing: AffineMap, order: Sequence[int]) -> Value:
    """With an axis for each of these loops, of extent 1 if it has none."""
    own = indexing.plain
    shape = [x.shape[own.index(n)] if n in own else 1 for n in order]
    axes = [own.index(n) for n in order if n in own]
    return m.move(lambda a: a.transpose(axes).reshape(shape), x)
