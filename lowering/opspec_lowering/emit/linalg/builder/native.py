"""The ops that IREE has kernels of its own for. Front ends put there what linalg cannot express."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec_lowering.emit.linalg.bindings import ir, tensor
from opspec_lowering.emit.linalg.builder.core import Emitter, Value, placeholder
from opspec_lowering.emit.linalg.builder.movement import reshape
from opspec_lowering.emit.linalg.builder.pointwise import full
from opspec_lowering.emit.linalg.builder.scalar import Scalar, element_type
from opspec_lowering.emit.linalg.builder.structured import results_of
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, I32, DType

Binary = Callable[[Scalar, Scalar], Scalar]


def scan(x: Value, axis: int, inclusive: bool, start: int, combine: Binary) -> Value:
    """The running sum or product along the axis. `start` is that of no elements."""
    inits = [full(x.type, start), full(TensorType(x.dtype, _without(x, axis)), start)]
    attributes = f"dimension = {axis}, inclusive = {str(inclusive).lower()}"
    return _op("iree_linalg_ext.scan", [x], inits, attributes, combine, [x.dtype] * 2)[0]


def leading(
    x: Value, count: int, axis: int, last: float, precedes: Binary, second_version: bool
) -> list[Value]:
    """The first `count` elements in a strict order that ends with `last`, and their i32 indices.
    Ties go to the lower index, so any real element displaces the starting values."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    inits = [full(TensorType(x.dtype, shape), last), full(TensorType(I32, shape), I32.highest)]
    name, attributes = "iree_linalg_ext.topk", f"dimension = {axis}"
    if second_version:
        name, attributes = f"{name}_v2", f"{attributes}, is_sorted, {_segments(1, 0, 1, 1)}"
    return _op(name, [x], inits, attributes, precedes, [x.dtype] * 2)


def first_index(x: Value, axis: int, last: float, precedes: Binary) -> Value:
    """The i32 index of what comes first in a strict order that ends with `last`."""
    shape = _without(x, axis)
    inits = [full(TensorType(x.dtype, shape), last), full(TensorType(I32, shape), 0)]
    attributes = f"dimension = {axis}, {_segments(1, 0, 1, 1, 0)}"
    return _op("iree_linalg_ext.arg_compare", [x], inits, attributes, precedes, [x.dtype] * 2)[1]


def sort(tensors: Sequence[Value], axis: int, precedes: Binary) -> list[Value]:
    """Each tensor in the strict order of the first. Ties stay as they are."""
    return _op(
        "iree_linalg_ext.sort",
        tensors,
        [placeholder(x.type) for x in tensors],
        f"dimension = {axis}, is_stable = true, {_segments(len(tensors), len(tensors))}",
        lambda a, b, *_: precedes(a, b),
        [x.dtype for x in tensors for _ in range(2)],
    )


def softmax(x: Value, axis: int) -> Value:
    return _op("linalg.softmax", [x], [placeholder(x.type)], f"dimension = {axis}")[0]


def gather(x: Value, positions: Value) -> Value:
    """The part of x that each row of `positions` leads to. The caller keeps them in range."""
    count, depth = positions.shape
    init = placeholder(TensorType(x.dtype, (count, *x.shape[depth:])))
    if depth == 1:  # as front ends do; IREE 3.14 misreads the unit axis once attention is fused in
        positions = reshape(positions, [count])
    return _op("iree_linalg_ext.gather", [x, positions], [init], _leading_axes(depth))[0]


def scatter(
    x: Value, positions: Value, updates: Value, combine: Binary, mask: Value | None = None
) -> Value:
    """Row n of `positions` leads to the part of x that becomes `combine(part, updates[n])`.

    The rows are applied in order, but for those where the mask is false.
    """
    if updates.is_empty:
        return x
    return _op(
        "iree_linalg_ext.scatter",
        [updates, positions, *filter(None, [mask])],
        [x],
        f"{_leading_axes(positions.shape[1])}, unique_indices = false",
        lambda update, old: combine(old, update),
        [x.dtype] * 2,
    )[0]


def attention(
    q: Value,
    k: Value,
    v: Value,
    scale: Value,
    mask: Value | None,
    adjust: Callable[[Scalar], Scalar] | None,
) -> Value:
    """All have the same leading axes. `adjust` changes each score, before the mask does."""
    batch = "".join(f"b{axis}, " for axis in range(q.rank - 2))
    indices = [f"{batch}m, k1", f"{batch}k2, k1", f"{batch}k2, n", ""]
    indices += [f"{batch}m, k2", f"{batch}m, n"] if mask else [f"{batch}m, n"]
    maps = ", ".join(f"affine_map<({batch}m, n, k1, k2) -> ({index})>" for index in indices)
    attributes = f"indexing_maps = [{maps}]"
    if adjust:  # or it would see the scores times log2(e)
        attributes += ", decomposition_config = {use_exp2 = false}"
    init = placeholder(TensorType(q.dtype, (*q.shape[:-1], v.shape[-1])))

    def emit(emitter: Emitter) -> Any:
        values = [*map(emitter, (q, k, v)), tensor.extract(emitter(scale), [])]
        values += map(emitter, filter(None, (mask, init)))
        body = adjust or (lambda score: score)
        return _create("iree_linalg_ext.attention", values, 1, attributes, body, [F32])[0]

    return Value(init.type, emit)


def _without(x: Value, axis: int) -> tuple[int, ...]:
    return (*x.shape[:axis], *x.shape[axis + 1 :])


def _segments(*counts: int) -> str:
    return f"operandSegmentSizes = array<i32: {', '.join(map(str, counts))}>"


def _leading_axes(depth: int) -> str:
    return f"dimension_map = array<i64: {', '.join(map(str, range(depth)))}>"


def _op(
    name: str,
    operands: Sequence[Value],
    inits: Sequence[Value],
    attributes: str,
    body: Callable[..., Scalar] | None = None,
    arguments: Sequence[DType] = (),
) -> list[Value]:
    """Its results have the types of `inits`. `arguments` are the dtypes of `body`'s."""

    def emit(emitter: Emitter) -> list[Any]:
        values = [emitter(each) for each in (*operands, *inits)]
        return _create(name, values, len(inits), attributes, body, arguments)

    return results_of(inits, emit)


def _create(
    name: str,
    values: Sequence[Any],
    results: int,
    attributes: str,
    body: Callable[..., Scalar] | None,
    arguments: Sequence[DType],
) -> list[Any]:
    named = {each.name: each.attr for each in ir.DictAttr(ir.Attribute.parse(f"{{{attributes}}}"))}
    types = [value.type for value in values[-results:]]
    created = ir.Operation.create(name, types, values, named, regions=1 if body else 0)
    if body:
        block = created.regions[0].blocks.append(*map(element_type, arguments))
        with ir.InsertionPoint(block):
            result = body(*map(Scalar, block.arguments, arguments))
            ir.Operation.create("iree_linalg_ext.yield", [], [result.value])
    return list(created.results)
