"""Ops that make, cut and rearrange whole tensors."""

import math
from collections.abc import Sequence

import numpy as np

from opspec.mlir.literals import elements, integers, too_large
from opspec.mlir.machine import Machine, Value, means, require_shape, segments
from opspec.mlir.ops.floats import selected
from opspec.mlir.ops.indices import grid, outside, read, written
from opspec.mlir.ops.integers import bits_of, from_bits
from opspec.mlir.parsing import items
from opspec.mlir.syntax import Op
from opspec.mlir.types import Type, type_of
from opspec.program import limits
from opspec.reference.bounded import Bounded, unsure
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BOOL, U64
from opspec_lowering.graph.errors import RuleError, require

_LARGEST_SIZE = 16  # that an input is given if it is a tensor's extent


def result_shape(m: Machine, op: Op, sizes: Sequence[Value]) -> Shape:
    """The last of `sizes` are the result's dynamic extents."""
    type_ = type_of(op.result_types[0])
    dynamic = sizes[len(sizes) - (type_.extents or ()).count(None) :]
    for size in dynamic:
        m.needs(size, _LARGEST_SIZE, _LARGEST_SIZE, (size.array < 0) | (size.array > 1 << 12))
    shape = type_.shape(list(map(m.whole, dynamic)))
    require(min(shape, default=0) >= 0, f"the extents {list(shape)} must not be negative")
    require(math.prod(shape) <= limits.MLIR_ELEMENTS, too_large(math.prod(shape)))
    return shape


def reshaped(m: Machine, x: Value, shape: Sequence[int]) -> Value:
    return m.move(lambda a: a.reshape(shape), x)


@means(
    "arith.constant",
    "util.unfoldable_constant",
    "flow.tensor.constant",
    "flow.tensor.dynamic_constant",
)
def _constant(m: Machine, op: Op, operands: list[Value]) -> Value:
    return constant(m, op.get("value"))


def constant(m: Machine, text: str) -> Value:
    array, type_ = elements(text, m.module.resources)
    if array.size > 1 and not any(array.strides):
        return m.spread(m.exact(array.flat[0], type_.held), array.shape)
    return m.exact(array, type_.held)


@means("tensor.empty", "flow.tensor.empty", "flow.tensor.alloca", "ub.poison")
def _empty(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.empty(result_shape(m, op, operands), type_of(op.result_types[0]).held)


@means("tensor.splat", "flow.tensor.splat")
def _splat(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.spread(operands[0], result_shape(m, op, operands))


@means("tensor.from_elements")
def _from_elements(m: Machine, op: Op, operands: list[Value]) -> Value:
    shape = result_shape(m, op, [])
    if not operands:
        return m.empty(shape, type_of(op.result_types[0]).held)
    return m.move(lambda *parts: np.stack(parts).reshape(shape), *operands)


@means("tensor.generate")
def _generate(m: Machine, op: Op, operands: list[Value]) -> Value:
    shape = result_shape(m, op, operands)
    return m.spread(m.run(op.body, grid(m, shape))[0], shape)


@means("tensor.dim")
def _dim(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.exact(operands[0].shape[m.whole(operands[1])])


@means("tensor.rank")
def _rank(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.exact(len(operands[0].shape))


@means("tensor.cast", "hal.tensor.import", "iree_encoding.unset_encoding")
def _cast(m: Machine, op: Op, operands: list[Value]) -> Value:
    require_shape(operands[0], type_of(op.result_types[0]).extents or ())
    return operands[0]


@means("tensor.collapse_shape")
def _collapse(m: Machine, op: Op, operands: list[Value]) -> Value:
    groups, (x,) = map(integers, items(op.get("reassociation"))), operands
    return reshaped(m, x, [math.prod(x.shape[axis] for axis in group) for group in groups])


@means("tensor.expand_shape")
def _expand(m: Machine, op: Op, operands: list[Value]) -> Value:
    return reshaped(m, operands[0], m.mixed(op, "static_output_shape", operands[1:]))


@means("tensor.reshape")
def _reshape(m: Machine, op: Op, operands: list[Value]) -> Value:
    return reshaped(m, operands[0], operands[1].array.tolist())


@means("flow.tensor.reshape")
def _flow_reshape(m: Machine, op: Op, operands: list[Value]) -> Value:
    return reshaped(m, operands[0], result_shape(m, op, operands))


@means("flow.tensor.bitcast", "iree_tensor_ext.bitcast")
def _bitcast(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, result = type_of(op.operand_types[0]), type_of(op.result_types[0])
    shape, (old, new) = result_shape(m, op, operands), map(_stored_bits, (source, result))

    def formula(x: Bounded) -> Bounded:
        raw = bits_of(x, source)
        bits = raw.value.astype(np.uint64).reshape(-1, 1) >> np.arange(old, dtype=np.uint64) & 1
        words = (bits.reshape(-1, new) << np.arange(new, dtype=np.uint64)).sum(1)
        doubtful = np.asarray(np.repeat(raw.radius > 0, old).reshape(-1, new).any(1))
        whole = Bounded(words.reshape(shape), U64, given=x.given)
        return from_bits(unsure(whole, doubtful.reshape(shape)), result)

    return m.step("convert", formula, operands[0])


def _stored_bits(type_: Type) -> int:
    return 8 if type_.bits == 1 and "packed_storage" not in type_.encoding else type_.bits


@means("tensor.concat")
def _concat(m: Machine, op: Op, operands: list[Value]) -> Value:
    (axis,), first = integers(op.get("dim")), operands[0]
    for x in operands:
        require_shape(x, [None if n == axis else e for n, e in enumerate(first.shape)], first)
    repeats = len({x.name for x in operands}) < len(operands)
    return m.move(lambda *parts: np.concatenate(parts, axis), *operands, repeats=repeats)


@means("tensor.pad")
def _pad(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), low, high = segments(op, operands)
    before, after = m.mixed(op, "static_low", low), m.mixed(op, "static_high", high)
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    (filling,) = m.run(op.body, grid(m, shape))
    kept = tuple(slice(max(-a, 0), n + min(b, 0)) for a, n, b in zip(before, x.shape, after))  # noqa: B905
    x = m.move(lambda a: a[kept], x)
    at = tuple(slice(max(a, 0), max(a, 0) + n) for a, n in zip(before, x.shape, strict=True))
    return written(m, m.spread(filling, shape), at, x)


class Window:
    """The offsets, sizes and strides of a slice."""

    def __init__(self, offsets: Sequence[Value], sizes: Sequence[int], strides: Sequence[int]):
        self.offsets, self.sizes, self.strides = offsets, tuple(sizes), strides

    @classmethod
    def of(cls, m: Machine, op: Op, operands: Sequence[Value]) -> "Window":
        offsets, sizes, strides = segments(op, operands)[-3:]
        starts = [
            offsets.pop(0) if n < -(2**62) else m.exact(n)
            for n in integers(op.get("static_offsets"))
        ]
        return cls(
            starts, m.mixed(op, "static_sizes", sizes), m.mixed(op, "static_strides", strides)
        )

    def read(self, m: Machine, x: Value) -> Value:
        at = self._slices(m, x.shape)
        if at is None:
            return read(m, x, self._indices(m))
        return m.move(lambda a: a[(*at, ...)], x)

    def write(self, m: Machine, x: Value, new: Value) -> Value:
        at = self._slices(m, x.shape)
        if at is None:
            return m.unknown(x, np.array(True), "writes out of range")
        return written(m, x, at, reshaped(m, new, self.sizes))

    def _indices(self, m: Machine) -> list[Value]:
        steps = zip(self.offsets, np.indices(self.sizes, sparse=True), self.strides, strict=True)
        return [m.exact(m.whole(start) + counts * stride) for start, counts, stride in steps]

    def _slices(self, m: Machine, shape: Shape) -> tuple[slice, ...] | None:
        """None if it leaves the tensor."""
        slices = []
        for start, size, stride, extent in zip(self.offsets, self.sizes, self.strides, shape):  # noqa: B905
            first, span = m.whole(start), (size - 1) * stride
            fits = min(first, first + span) >= 0 and max(first, first + span) < extent
            m.needs(start, max(-span, 0), extent - 1 - max(span, 0), np.array(not fits))
            if size and (not fits or (size > 1 and not stride)):
                return None
            step = stride or 1
            stop = first + span + (1 if step > 0 else -1)
            slices.append(slice(first, None if stop < 0 else stop, step) if size else slice(0, 0))
        return tuple(slices)


def without_unit_axes(m: Machine, x: Value, type_: Type) -> Value:
    """A slice may drop axes of extent 1."""
    wanted, shape = list(type_.extents or ()), []
    for position, extent in enumerate(x.shape):
        spare = len(x.shape) - position > len(wanted)
        if wanted and (extent != 1 or not spare or wanted[0] == 1):
            shape.append(extent)
            wanted.pop(0)
    return reshaped(m, x, shape)


@means("tensor.extract_slice")
def _extract_slice(m: Machine, op: Op, operands: list[Value]) -> Value:
    part = Window.of(m, op, operands).read(m, operands[0])
    return without_unit_axes(m, part, type_of(op.result_types[0]))


@means("tensor.insert_slice")
def _insert_slice(m: Machine, op: Op, operands: list[Value]) -> Value:
    return Window.of(m, op, operands).write(m, operands[1], operands[0])


@means("flow.tensor.slice")
def _flow_slice(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), _, offsets, sizes, _ = segments(op, operands)
    part = Window(offsets, list(map(m.whole, sizes)), [1] * len(sizes)).read(m, x)
    return reshaped(m, part, result_shape(m, op, operands))


@means("flow.tensor.update")
def _flow_update(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), _, offsets, (new,), _ = segments(op, operands)
    sizes = (1,) * (len(offsets) - len(new.shape)) + new.shape
    return Window(offsets, sizes, [1] * len(sizes)).write(m, x, new)


def _tiled_places(op: Op, packed: Shape) -> list[Array]:
    """For each element of a packed tensor, its index in the plain one."""
    tiled = integers(op.get("inner_dims_pos"))
    rank, at = len(packed) - len(tiled), np.indices(packed, sparse=True)
    order = integers(op.get("outer_dims_perm")) or range(rank)
    places = [at[order.index(axis)] for axis in range(rank)]
    for position, axis in enumerate(tiled, rank):
        places[axis] = places[axis] * packed[position] + at[position]
    return places


@means("linalg.pack", "tensor.pack")
def _pack(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), (packed,), padding, _ = segments(op, operands)
    at = list(map(m.exact, _tiled_places(op, packed.shape)))
    y = m.spread(read(m, x, at, "" if padding else "has no padding value"), packed.shape)
    return selected(m, m.exact(outside(at, x.shape), BOOL), padding[0], y) if padding else y


@means("linalg.unpack", "tensor.unpack")
def _unpack(m: Machine, op: Op, operands: list[Value]) -> Value:
    packed, x = operands[:2]
    places = _tiled_places(op, packed.shape)
    room = tuple(int(each.max(initial=-1)) + 1 for each in places)
    for extent, most in zip(x.shape, room, strict=True):
        if extent > most:
            raise RuleError(f"{most} packed elements cannot fill an extent of {extent}")

    def move(a: Array) -> Array:
        whole = np.empty(room, a.dtype)
        whole[tuple(places)] = a
        return whole[tuple(map(slice, x.shape))]

    return m.move(move, packed)
