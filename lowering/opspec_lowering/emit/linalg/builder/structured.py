"""Ops with loops of their own: reductions, contractions and the named ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opspec_lowering.emit.linalg.bindings import ir, linalg, tensor
from opspec_lowering.emit.linalg.builder.core import Emitter, Value, placeholder
from opspec_lowering.emit.linalg.builder.pointwise import full
from opspec_lowering.emit.linalg.builder.region import Indexing, emit_generic
from opspec_lowering.emit.linalg.builder.scalar import Scalar
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DType


def generic(
    operands: Sequence[Value],
    inits: Sequence[Value],
    loops: int,
    indexing: Indexing,
    body: Callable[..., Sequence[Scalar]],
) -> list[Value]:
    """One linalg.generic. `body` takes an element of each operand, then of each init."""
    if any(operand.is_empty for operand in operands):
        return list(inits)

    def emit(emitter: Emitter) -> list[Any]:
        reads, writes = ([Scalar(emitter(x), x.dtype) for x in side] for side in (operands, inits))
        return emit_generic(reads, writes, loops, indexing, body)

    return results_of(inits, emit)


def contract(a: Value, b: Value, init: Value, loops: int, indexing: Indexing) -> Value:
    """init + Σ a·b, in init's dtype."""

    def multiply_add(x: Scalar, y: Scalar, total: Scalar) -> list[Scalar]:
        return [total + x.to(init.dtype) * y.to(init.dtype)]

    return generic([a, b], [init], loops, indexing, multiply_add)[0]


def reduce(
    x: Value,
    axes: Sequence[int],
    start: float,
    combine: Callable[[Scalar, Scalar], Scalar],
    dtype: DType,
    keepdims: bool = False,
) -> Value:
    """Folds `combine(total, element)` over the axes, in `dtype`."""
    kept = [axis for axis in range(x.rank) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else x.shape[axis] for axis in kept)
    init = full(TensorType(dtype, shape), start)
    return generic(
        [x],
        [init],
        x.rank,
        lambda loops: [loops, [0 if axis in axes else loops[axis] for axis in kept]],
        lambda element, total: [combine(total, element.to(dtype))],
    )[0]


def transpose(x: Value, perm: Sequence[int]) -> Value:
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


def named(
    name: str,
    operands: Sequence[Value],
    init: Value,
    scalars: Sequence[Value] = (),
    /,
    **lists: Sequence[int],
) -> Value:
    """A named linalg op, such as `matmul`. It widens integer operands as signed. `scalars` have
    rank 0, and follow the operands as plain numbers."""
    if any(operand.is_empty for operand in operands):
        return init

    def emit(emitter: Emitter) -> Any:
        numbers = [tensor.extract(emitter(x), []) for x in scalars]
        values = [*map(emitter, operands), *numbers, emitter(init)]
        attributes = {
            key: ir.DenseElementsAttr.get(np.array(items, np.int64)) for key, items in lists.items()
        }
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([len(values) - 1, 1])
        created = ir.Operation.create(
            f"linalg.{name}", [values[-1].type], values, attributes, regions=1
        )
        linalg.fill_builtin_region(created)
        return created.result

    return Value(init.type, emit)


def results_of(inits: Sequence[Value], emit: Callable[[Emitter], list[Any]]) -> list[Value]:
    def result(position: int) -> Value:
        return Value(inits[position].type, lambda emitter: emitter.once(emit)[position])

    return [result(position) for position in range(len(inits))]


def widens_to(dtype: DType, total: DType) -> bool:
    """Whether a named op can take operands of `dtype` into an accumulator of `total`."""
    same_kind = dtype.is_signed and dtype.kind == total.kind
    return same_kind and (dtype == total or dtype.bits < total.bits)
