"""iree_linalg_ext.attention, and the online form that the compiler turns it into."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from opspec.mlir.affine import parse_maps
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.integers import wrap_to_type
from opspec.mlir.ops.nests import align_with_loops, infer_loop_extents
from opspec.mlir.ops.tensors import reshape_value
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec.reference.bounded import Bounded, abs_or_zero, make_constant, upcast, with_radius
from opspec.reference.ops.arithmetic import add, maximum, multiply, subtract
from opspec.reference.ops.attention import attention
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import exp, exp2
from opspec.reference.ops.logic import where
from opspec.reference.ops.products import matmul, transpose_matrices
from opspec.reference.ops.reductions import reduce_max
from opspec.reference.precision import get_precision
from opspec.reference.propagation import move_elements
from opspec.reference.sums import cast_sum
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import require

_FP8_OFFSET = 2.0**-7  # the most that IREE adds to each score in fp8, which only the maximum shows


class _Attention:
    """The op's operands as batches of matrices."""

    def __init__(self, m: Machine, op: Op, operands: Sequence[Value]) -> None:
        self._machine, self._operands = m, operands
        self._maps = parse_maps(op.get("indexing_maps"))
        self._loops = infer_loop_extents(self._maps, operands)
        require(
            not op.regions or op.body.yielded == tuple(op.body.arguments),
            "the evaluator lacks attention with a body that changes the scores",
        )
        plain = [each.plain for each in self._maps]
        require(all(None not in each for each in plain), "the evaluator needs plain maps")
        self.first_result = len(operands) - len(op.results)
        q, k, v, out = ({n or 0 for n in plain[at]} for at in (0, 1, 2, self.first_result))
        self._rows, self.columns = sorted(q & out - k - v), sorted(v & out - q - k)
        depth, keys = sorted(q & k - out), sorted(k & v - out)
        self._batch = sorted(out - {*self._rows, *self.columns})
        self.inputs = [self.read(0, depth), self.read(1, depth, keys)]
        self.inputs += [self.read(2, self.columns, keys)]
        self.inputs += [self.read(4, keys)] if self.first_result == 5 else []
        self.scale = float(operands[3].array)

    def read(
        self, position: int, columns: Sequence[int], rows: Sequence[int] | None = None
    ) -> Value:
        """`rows` are the loops of the queries unless they are given."""
        m, parts = self._machine, (self._batch, self._rows if rows is None else rows, columns)
        order = [loop for part in parts for loop in part]
        x = align_with_loops(m, self._operands[position], self._maps[position], order)
        x = m.broadcast(x, tuple(self._loops[n] for n in order))
        return reshape_value(m, x, [math.prod(self._loops[n] for n in part) for part in parts])

    def restore(self, position: int, columns: Sequence[int], y: Value) -> Value:
        """The inverse of `read`."""
        order = [*self._batch, *self._rows, *columns]
        axes = [order.index(n or 0) for n in self._maps[position].plain]
        y = reshape_value(self._machine, y, [self._loops[n] for n in order])
        return self._machine.move(lambda a: a.transpose(axes), y)


def _prepare(
    q: Bounded, k: Bounded, v: Bounded, mask: Bounded | None = None
) -> tuple[Bounded, Bounded, Bounded, Bounded | None]:
    if mask and mask.dtype.is_integer:  # IREE reads its lowest bit
        mask = wrap_to_type(mask, parse_type("i1"))
    if q.dtype.bits < 16:  # only the weights are rounded to so narrow a dtype
        q, k = upcast(q), upcast(k)
    return q, k, v, mask


@implements("iree_linalg_ext.attention")
def _attention(m: Machine, op: Op, operands: list[Value]) -> Value:
    parts, causal = _Attention(m, op, operands), op.get("is_causal") in ("true", "unit")

    def formula(*xs: Bounded) -> Bounded:
        return cast_sum(attention(*_prepare(*xs), causal, parts.scale), operands[-1].dtype)

    y = m.step("attention", formula, *parts.inputs, scale=parts.scale)
    return parts.restore(parts.first_result, parts.columns, y)


def _find_largest_scores(scale: float, *xs: Bounded) -> Bounded:
    q, k, _, mask = _prepare(*xs)
    wide = q.dtype.working
    scores = multiply(matmul(q, transpose_matrices(k), wide, wide), make_constant(scale, wide))
    if q.dtype.bits == 16:  # a kernel rounds the scale, and then its product with q
        sizes = abs_or_zero(q.value) @ abs_or_zero(k.value).mT * abs(scale)
        scores = with_radius(scores, 4 * get_precision(q.dtype).unit_roundoff * sizes)
    if mask:
        hidden, is_bool = make_constant(-math.inf, wide), mask.dtype == BOOL
        scores = where(mask, scores, hidden) if is_bool else add(scores, convert(mask, wide))
    peak = reduce_max(scores, (-1,), True)
    return with_radius(peak, np.array(_FP8_OFFSET)) if xs[0].dtype.bits < 16 else peak


@implements("iree_linalg_ext.online_attention")
def _online_attention(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    """It adds to a total that is not yet divided, to the largest score, and to the divisor."""
    parts = _Attention(m, op, operands)
    is_natural = "use_exp2 = false" in op.get("decomposition_config")
    places = [(parts.first_result + n, each) for n, each in enumerate((parts.columns, [], []))]
    total, peak, divisor = (parts.read(*place) for place in places)

    def to_base(x: Bounded) -> Bounded:
        x = x if is_natural else multiply(x, make_constant(math.log2(math.e), x.dtype))
        return cast_sum(x, peak.dtype)

    def attend(result: int, *xs: Bounded) -> Bounded:
        y, lse = attention(*_prepare(*xs), False, parts.scale, return_lse=True)
        return to_base(move_elements(lambda a: a[..., None], lse)) if result else upcast(y)

    def weigh(x: Value) -> Value:
        return m.step("reshape", lambda a, b: (exp if is_natural else exp2)(subtract(a, b)), x, top)

    def combine(*xs: Bounded) -> Bounded:
        return cast_sum(add(multiply(*xs[:2]), multiply(*xs[2:])), xs[0].dtype)

    own = m.step(
        "reshape", lambda *xs: to_base(_find_largest_scores(parts.scale, *xs)), *parts.inputs
    )
    top = m.step("reshape", maximum, own, peak)
    y = m.step("attention", partial(attend, 0), *parts.inputs, scale=parts.scale)
    old, new = weigh(peak), weigh(m.step("reshape", partial(attend, 1), *parts.inputs))
    one = m.make_exact(np.ones(()), divisor.dtype)
    total, divisor = (
        m.step("reshape", combine, a, old, b, new) for a, b in ((total, y), (divisor, one))
    )
    return [
        parts.restore(*place, x) for place, x in zip(places, (total, top, divisor), strict=True)
    ]
