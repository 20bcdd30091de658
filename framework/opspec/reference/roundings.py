"""Roundings that a kernel may make or leave out: in a gradient, of a cast, and of a bare number."""

from collections.abc import Collection, Sequence

import numpy as np

from opspec.program.rounding import binade, nearest
from opspec.reference.accumulation import is_repetitive
from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    abs_or_zero,
    make_error,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.dataflow import Dataflow
from opspec.reference.kinds import MOVES, SELECTIONS, mask_user_op
from opspec.reference.ops.conversion import convert
from opspec.reference.precision import allows, get_context, get_precision
from opspec.reference.registry import reference
from opspec.reference.sums import with_storage_error
from opspec_lowering.graph import GradientStep, Node, Number, Ref
from opspec_lowering.graph.dtypes import F16, F32, DType


class OptionalRoundings:
    """Finds the roundings of a graph that are up to the kernel, from what reads each result."""

    def __init__(self, nodes: Sequence[Node], outputs: Collection[str]) -> None:
        self._outputs = outputs
        self._flow = Dataflow(nodes)

    def may_skip(self, node: Node) -> bool:
        """Whether the node is a narrowing `convert` that a kernel need not make."""
        if not _is_narrowing_cast(mask_user_op(node)):
            return False
        if node.step:  # the spec did not ask for it
            return True
        result = node.results[0]
        is_excess = result.type.dtype.bits == 16 and self._only_feeds_arithmetic(result)
        return is_excess and allows("excess_precision")

    def get_storage_dtype(self, node: Node) -> DType | None:
        """Gives the dtype in which a kernel may keep the f32 result of a gradient's step."""
        dtype, result = _get_storage_dtype(node.step), node.results[0]
        if not dtype or result.type.dtype != F32 or node.op in MOVES | SELECTIONS | {"convert"}:
            return None
        if get_context().step_dtype:  # under `narrow`, each op has rounded its last step
            return None
        # To round again to the same dtype changes nothing.
        is_last = all(
            reader.op == "convert" and reader.results[0].type.dtype == dtype
            for reader in self._flow.get_readers(result)
        )
        return None if is_last and result.name not in self._outputs else dtype

    def _only_feeds_arithmetic(self, start: Ref) -> bool:
        pending, seen = [start], {start}
        while pending:
            x = pending.pop()
            if x.name in self._outputs:
                return False
            for reader in self._flow.get_readers(x):
                dtypes = [y.type.dtype for y in reader.results]
                is_float = all(each.is_float and each.bits >= 16 for each in dtypes)
                if not is_float or reader.op in ("bitcast", "barrier"):
                    return False
                if reader.op in MOVES | {"convert"}:
                    pending += set(reader.results) - seen
                    seen.update(pending)
        return True


def _is_narrowing_cast(node: Node) -> bool:
    if node.op != "convert" or node.arguments["saturate"]:
        return False
    old, new = node.arguments["x"].type.dtype, node.results[0].type.dtype
    return bool(new.is_float and not new.is_storage and new.bits < 32 and old.bits >= 16)


def _get_storage_dtype(step: GradientStep | None) -> DType | None:
    if step is None or step.dtype.bits != 16:
        return None
    return step.dtype if step.may_round or get_context().step_dtype else None


def convert_or_skip(x: Bounded, dtype: DType) -> Bounded:
    """Converts x such that the value and its rounding both pass, and all between them."""
    if x.dtype == dtype:
        return x
    y = with_storage_error(with_flush_error(x) if x.dtype.is_float else convert(x, F32), dtype)
    return Bounded(y.value, dtype, y.error)


def bound_number(number: Number, step: GradientStep | None) -> Bounded:
    """Makes a tensor of a bare number. Beside a narrow float it may be rounded or kept in f32."""
    dtype = number.type.dtype
    x = Bounded(np.array(number.value, dtype.numpy), dtype, is_given=True)
    if number.unrounded is not None:
        other = nearest(np.array(number.unrounded), F32)
    elif dtype == F32 and (storage := _get_storage_dtype(step)):
        other = nearest(x.value, storage)
    else:
        return x
    gap = abs_or_zero(other.astype(np.float64) - x.value)
    # With an f32 number the op rounds to f32 first, and may so land on a tie.
    return with_radius(x, gap + np.abs(x.value) * 2 * F32.epsilon) if gap else x


@reference
def unround(x: Bounded) -> Bounded:
    """Gives a layer's input as a kernel may have it: any value that is stored as this one.

    It is no op of the language. Only the graph of a layer has it.
    """
    if get_context().values_only:
        return x
    is_exact = ~(np.abs(x.value) < x.dtype.highest)  # as an attention mask is
    half_ulp = binade(x.value, x.dtype.smallest_normal) * get_precision(x.dtype).unit_roundoff
    radius = np.where(is_exact, 0, half_ulp)
    alike = is_repetitive(x.value, x.dtype, 2 * x.dtype.epsilon)
    error = make_error(radius) if alike else Error(radius, radius * UNIFORM, ZERO)
    return with_unknown(Bounded(x.value, x.dtype, error), (x.value == np.inf) & (x.dtype == F16))
