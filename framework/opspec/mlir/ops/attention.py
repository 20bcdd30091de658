"""iree_linalg_ext.attention."""

import math
from collections.abc import Sequence

from opspec.mlir.affine import parse_maps
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.integers import wrap_to_type
from opspec.mlir.ops.nests import align_with_loops, infer_loop_extents
from opspec.mlir.ops.tensors import reshape_value
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec.reference.bounded import Bounded, upcast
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
            align_with_loops(m, x, maps[position], order), tuple(loops[n] for n in order)
        )
        sizes = [math.prod(loops[n] for n in part) for part in (batch, first, second)]
        return reshape_value(m, x, sizes)

    given = [matrices(0, rows, depth), matrices(1, keys, depth), matrices(2, keys, columns)]
    given += [matrices(4, rows, keys)] if len(operands) == 6 else []
    scale, causal = float(operands[3].array), op.get("is_causal") in ("true", "unit")

    def formula(*xs: Bounded) -> Bounded:
        mask = xs[3] if len(xs) > 3 else None
        if mask and mask.dtype.is_integer:  # IREE reads its lowest bit
            mask = wrap_to_type(mask, parse_type("i1"))
        query, key, value = xs[:3]
        if query.dtype.bits < 16:  # only the weights are rounded to so narrow a dtype
            query, key = upcast(query), upcast(key)
        y = attention(query, key, value, mask, causal, scale)
        return cast_sum(y, operands[-1].dtype)

    order = [*batch, *rows, *columns]
    y = reshape_value(
        m, m.step("attention", formula, *given, scale=scale), [loops[n] for n in order]
    )
    return m.move(lambda a: a.transpose([order.index(n or 0) for n in maps[-1].plain]), y)
