"""Loops and branches, as scf's ops on tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec_lowering.emit.linalg.bindings import ir, tensor
from opspec_lowering.emit.linalg.builder.core import Emitter, Value, tensor_type
from opspec_lowering.emit.linalg.builder.scalar import Scalar
from opspec_lowering.graph import TensorType

# From the region's own emitter and its arguments, the tensors that it yields.
Region = Callable[[Emitter, Sequence[Value]], Sequence[Value]]


def loop(
    step: Region,
    state: Sequence[Value],
    xs: Sequence[Value],
    args: Sequence[Value],
    stacks: Sequence[TensorType],
    length: int,
    reverse: bool,
) -> list[Value]:
    """`step` takes the state, an item of each of xs, and args. It gives the next state, and an
    item of each of the stacks."""
    types = [*(each.type for each in state), *stacks]

    def emit(emitter: Emitter) -> Any:
        sources, _ = [emitter(x) for x in xs], [emitter(x) for x in args]
        starts = [*map(emitter, state), *map(emitter.empty, stacks)]
        bounds = [emitter.extent(n) for n in (0, length, 1)]
        operands = [*(bound.value for bound in bounds), *starts]
        created = ir.Operation.create("scf.for", list(map(tensor_type, types)), operands, regions=1)
        block = created.regions[0].blocks.append(ir.IndexType.get(), *map(tensor_type, types))
        with ir.InsertionPoint(block):
            inner, (count, *carried) = emitter.nested(), block.arguments
            at = Scalar(count, bounds[0].dtype)
            at = bounds[1] - 1 - at if reverse else at
            items = [_item(inner, value, x.type, at) for value, x in zip(sources, xs, strict=True)]
            held = [_known(x.type, value) for x, value in zip(state, carried, strict=False)]
            made = step(inner, [*held, *items, *args])
            yielded = [inner.as_type(inner(y), x.type) for y, x in zip(made, state, strict=False)]
            for y, stack, type_ in zip(
                made[len(state) :], carried[len(state) :], stacks, strict=True
            ):
                item = inner.as_type(inner(y), TensorType(type_.dtype, type_.shape[1:]))
                yielded.append(tensor.InsertSliceOp(item, stack, *_row(inner, type_, at)).result)
            ir.Operation.create("scf.yield", [], yielded)
        return created.results

    return _results(types, emit)


def branch(
    condition: Value,
    regions: Sequence[Region],
    args: Sequence[Value],
    types: Sequence[TensorType],
) -> list[Value]:
    """The first region's results if the condition, a bool of rank 0, holds. Else the second's."""

    def emit(emitter: Emitter) -> Any:
        holds, _ = tensor.extract(emitter(condition), []), [emitter(x) for x in args]
        created = ir.Operation.create("scf.if", list(map(tensor_type, types)), [holds], regions=2)
        for own, region in zip(created.regions, regions, strict=True):
            with ir.InsertionPoint(own.blocks.append()):
                inner = emitter.nested()
                made = zip(region(inner, args), types, strict=True)
                yielded = [inner.as_type(inner(y), type_) for y, type_ in made]
                ir.Operation.create("scf.yield", [], yielded)
        return created.results

    return _results(types, emit)


def _results(types: Sequence[TensorType], emit: Callable[[Emitter], Any]) -> list[Value]:
    def result(position: int) -> Value:
        return Value(types[position], lambda emitter: emitter.once(emit)[position])

    return [result(position) for position in range(len(types))]


def _known(type_: TensorType, value: Any) -> Value:
    return Value(type_, lambda _: value)


def _item(emitter: Emitter, value: Any, stack: TensorType, at: Scalar) -> Value:
    type_ = TensorType(stack.dtype, stack.shape[1:])
    taken = tensor.ExtractSliceOp(tensor_type(type_), value, *_row(emitter, stack, at)).result
    return _known(type_, taken)


def _row(emitter: Emitter, stack: TensorType, at: Scalar) -> list[Any]:
    """A slice's offsets, sizes and strides: first the values, then the static lists."""
    values, sizes = emitter.mixed((1, *stack.shape[1:]))
    offsets = [ir.ShapedType.get_dynamic_size(), *[0] * (stack.rank - 1)]
    return [[at.value], values, [], offsets, sizes, [1] * stack.rank]
