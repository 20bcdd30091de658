"""Ops with loops of their own: reductions, contractions, scans and the named ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32, DType
from opspec_lowering.linalg.bindings import ir, linalg, tensor
from opspec_lowering.linalg.builder.core import Emitter, Tensor, placeholder
from opspec_lowering.linalg.builder.pointwise import full
from opspec_lowering.linalg.builder.region import Indexing, emit_generic
from opspec_lowering.linalg.builder.scalar import Scalar, element_type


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

    return _results(inits, emit)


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
    keepdims: bool = False,
) -> Tensor:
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


def named(
    name: str,
    operands: Sequence[Tensor],
    init: Tensor,
    scalars: Sequence[Tensor] = (),
    /,
    **lists: Sequence[int],
) -> Tensor:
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

    return Tensor(init.type, emit)


def scan(x: Tensor, axis: int, inclusive: bool) -> Tensor:
    """The running sum along the axis."""
    start = full(TensorType(x.dtype, (*x.shape[:axis], *x.shape[axis + 1 :])), 0)
    inits = [full(x.type, 0), start]
    return _extension("scan", x, inits, axis, Scalar.__add__, inclusive=inclusive)[0]


def leading(
    x: Tensor, count: int, axis: int, last: float, precedes: Callable[[Scalar, Scalar], Scalar]
) -> list[Tensor]:
    """The first `count` elements in a strict order that ends with `last`, and their i32 indices.
    Ties go to the lower index, so any real element displaces the starting values."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    inits = [full(TensorType(x.dtype, shape), last), full(TensorType(I32, shape), I32.highest)]
    return _extension("topk", x, inits, axis, precedes)


def _extension(
    name: str,
    x: Tensor,
    inits: Sequence[Tensor],
    axis: int,
    body: Callable[[Scalar, Scalar], Scalar],
    **flags: bool,
) -> list[Tensor]:
    """An op of iree_linalg_ext, where front ends put the loops that linalg cannot express."""

    def emit(emitter: Emitter) -> list[Any]:
        values = [emitter(each) for each in (x, *inits)]
        attributes = {key: ir.BoolAttr.get(flag) for key, flag in flags.items()}
        attributes["dimension"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), axis)
        types = [value.type for value in values[1:]]
        created = ir.Operation.create(
            f"iree_linalg_ext.{name}", types, values, attributes, regions=1
        )
        block = created.regions[0].blocks.append(*[element_type(x.dtype)] * 2)
        with ir.InsertionPoint(block):
            result = body(*(Scalar(argument, x.dtype) for argument in block.arguments))
            ir.Operation.create("iree_linalg_ext.yield", [], [result.value])
        return list(created.results)

    return _results(inits, emit)


def _results(inits: Sequence[Tensor], emit: Callable[[Emitter], list[Any]]) -> list[Tensor]:
    def result(position: int) -> Tensor:
        return Tensor(inits[position].type, lambda emitter: emitter.once(emit)[position])

    return [result(position) for position in range(len(inits))]


def widens_to(dtype: DType, total: DType) -> bool:
    """Whether a named op can take operands of `dtype` into an accumulator of `total`."""
    same_kind = dtype.is_signed and dtype.kind == total.kind
    return same_kind and (dtype == total or dtype.bits < total.bits)
