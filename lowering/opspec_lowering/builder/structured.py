"""Linalg ops with loops of their own: reductions, contractions and the named ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from opspec_lowering.builder.core import Emitter, Tensor, placeholder
from opspec_lowering.builder.pointwise import full
from opspec_lowering.builder.region import Indexing, emit_generic
from opspec_lowering.builder.scalar import Scalar
from opspec_lowering.dtypes import DType
from opspec_lowering.graph import TensorType


def generic(
    operands: Sequence[Tensor],
    inits: Sequence[Tensor],
    loops: int,
    indexing: Indexing,
    body: Callable[..., Sequence[Scalar]],
) -> list[Tensor]:
    """One linalg.generic. `body` takes an element of each operand, then of each init."""
    if any(operand.is_empty for operand in operands):
        return list(inits)

    def emit(emitter: Emitter) -> list[Any]:
        reads, writes = ([Scalar(emitter(x), x.dtype) for x in side] for side in (operands, inits))
        return emit_generic(reads, writes, loops, indexing, body)

    def result(position: int) -> Tensor:
        return Tensor(inits[position].type, lambda emitter: emitter.once(emit)[position])

    return [result(position) for position in range(len(inits))]


def contract(a: Tensor, b: Tensor, init: Tensor, loops: int, indexing: Indexing) -> Tensor:
    """init + Σ a·b, in init's dtype."""

    def multiply_add(x: Scalar, y: Scalar, total: Scalar) -> list[Scalar]:
        return [total + x.to(init.dtype) * y.to(init.dtype)]

    return generic([a, b], [init], loops, indexing, multiply_add)[0]


def reduce(
    x: Tensor,
    axes: Sequence[int],
    start: float,
    combine: Callable[[Scalar, Scalar], Scalar],
    dtype: DType,
) -> Tensor:
    """Folds `combine(total, element)` over the axes, in `dtype`, and drops them."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    init = full(TensorType(dtype, tuple(x.shape[axis] for axis in kept)), start)
    return generic(
        [x],
        [init],
        x.rank,
        lambda loops: [loops, [loops[axis] for axis in kept]],
        lambda element, total: [combine(total, element.to(dtype))],
    )[0]


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    if list(perm) == list(range(x.rank)):
        return x
    init = placeholder(TensorType(x.dtype, tuple(x.shape[axis] for axis in perm)))
    return generic(
        [x],
        [init],
        x.rank,
        lambda loops: [[loops[list(perm).index(axis)] for axis in range(x.rank)], loops],
        lambda element, _: [element],
    )[0]


def named(name: str, operands: Sequence[Tensor], init: Tensor, **lists: Sequence[int]) -> Tensor:
    """A named linalg op, such as `matmul`. It widens integer operands as signed."""
    if any(operand.is_empty for operand in operands):
        return init

    def emit(emitter: Emitter) -> Any:
        values = [emitter(x) for x in (*operands, init)]
        attributes = {
            key: ir.DenseElementsAttr.get(np.array(items, np.int64)) for key, items in lists.items()
        }
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([len(operands), 1])
        created = ir.Operation.create(
            f"linalg.{name}", [values[-1].type], values, attributes, regions=1
        )
        linalg.fill_builtin_region(created)
        return created.result

    return Tensor(init.type, emit)


def widens_to(dtype: DType, total: DType) -> bool:
    """Whether a named op can take operands of `dtype` into an accumulator of `total`."""
    same_kind = dtype.is_signed and dtype.kind == total.kind
    return same_kind and (dtype == total or dtype.bits < total.bits)
