"""Ops that make, cut and rearrange whole tensors."""

import math
from collections.abc import Sequence

import numpy as np

from opspec.mlir.literals import describe_too_large, parse_elements, parse_integers
from opspec.mlir.machine import Machine, Value, implements, require_shape, split_operands
from opspec.mlir.ops.floats import select
from opspec.mlir.ops.indices import make_index_grid, mark_outside, read_elements, write_elements
from opspec.mlir.ops.integers import from_bits, to_bits
from opspec.mlir.parsing import split_list
from opspec.mlir.syntax import Op
from opspec.mlir.types import Type, parse_type
from opspec.program import limits
from opspec.reference.bounded import Bounded, with_unknown
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BOOL, U64
from opspec_lowering.graph.errors import RuleError, require

_LARGEST_SIZE = 16  # that an input is given if it is a tensor's extent


def infer_result_shape(m: Machine, op: Op, sizes: Sequence[Value]) -> Shape:
    """The last of `sizes` are the result's dynamic extents."""
    type_ = parse_type(op.result_types[0])
    dynamic = sizes[len(sizes) - (type_.extents or ()).count(None) :]
    for size in dynamic:
        m.note_need(size, _LARGEST_SIZE, _LARGEST_SIZE, (size.array < 0) | (size.array > 1 << 12))
    shape = type_.shape(list(map(m.read_integer, dynamic)))
    require(min(shape, default=0) >= 0, f"the extents {list(shape)} must not be negative")
    require(math.prod(shape) <= limits.MLIR_ELEMENTS, describe_too_large(math.prod(shape)))
    return shape


def reshape_value(m: Machine, x: Value, shape: Sequence[int]) -> Value:
    return m.move(lambda a: a.reshape(shape), x)


@implements(
    "arith.constant",
    "util.unfoldable_constant",
    "flow.tensor.constant",
    "flow.tensor.dynamic_constant",
)
def _constant(m: Machine, op: Op, operands: list[Value]) -> Value:
    return make_constant(m, op.get("value"))


def make_constant(m: Machine, text: str) -> Value:
    array, type_ = parse_elements(text, m.module.resources)
    if array.size > 1 and not any(array.strides):
        return m.broadcast(m.make_exact(array.flat[0], type_.held), array.shape)
    return m.make_exact(array, type_.held)


@implements("tensor.empty", "flow.tensor.empty", "flow.tensor.alloca", "ub.poison")
def _empty(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.make_empty(infer_result_shape(m, op, operands), parse_type(op.result_types[0]).held)


@implements("tensor.splat", "flow.tensor.splat")
def _splat(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.broadcast(operands[0], infer_result_shape(m, op, operands))


@implements("tensor.from_elements")
def _from_elements(m: Machine, op: Op, operands: list[Value]) -> Value:
    shape = infer_result_shape(m, op, [])
    if not operands:
        return m.make_empty(shape, parse_type(op.result_types[0]).held)
    return m.move(lambda *parts: np.stack(parts).reshape(shape), *operands)


@implements("tensor.generate")
def _generate(m: Machine, op: Op, operands: list[Value]) -> Value:
    shape = infer_result_shape(m, op, operands)
    return m.broadcast(m.run(op.body, make_index_grid(m, shape))[0], shape)


@implements("tensor.dim")
def _dim(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.make_exact(operands[0].shape[m.read_integer(operands[1])])


@implements("tensor.rank")
def _rank(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.make_exact(len(operands[0].shape))


@implements("tensor.cast", "hal.tensor.import", "iree_encoding.unset_encoding")
def _cast(m: Machine, op: Op, operands: list[Value]) -> Value:
    require_shape(operands[0], parse_type(op.result_types[0]).extents or ())
    return operands[0]


@implements("tensor.collapse_shape")
def _collapse(m: Machine, op: Op, operands: list[Value]) -> Value:
    groups, (x,) = map(parse_integers, split_list(op.get("reassociation"))), operands
    return reshape_value(m, x, [math.prod(x.shape[axis] for axis in group) for group in groups])


@implements("tensor.expand_shape")
def _expand(m: Machine, op: Op, operands: list[Value]) -> Value:
    return reshape_value(m, operands[0], m.read_mixed_list(op, "static_output_shape", operands[1:]))


@implements("tensor.reshape")
def _reshape(m: Machine, op: Op, operands: list[Value]) -> Value:
    return reshape_value(m, operands[0], operands[1].array.tolist())


@implements("flow.tensor.reshape")
def _flow_reshape(m: Machine, op: Op, operands: list[Value]) -> Value:
    return reshape_value(m, operands[0], infer_result_shape(m, op, operands))


@implements("flow.tensor.bitcast", "iree_tensor_ext.bitcast")
def _bitcast(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, result = parse_type(op.operand_types[0]), parse_type(op.result_types[0])
    shape, (old, new) = (
        infer_result_shape(m, op, operands),
        map(_count_stored_bits, (source, result)),
    )

    def formula(x: Bounded) -> Bounded:
        raw = to_bits(x, source)
        bits = raw.value.astype(np.uint64).reshape(-1, 1) >> np.arange(old, dtype=np.uint64) & 1
        words = (bits.reshape(-1, new) << np.arange(new, dtype=np.uint64)).sum(1)
        doubtful = np.asarray(np.repeat(raw.radius > 0, old).reshape(-1, new).any(1))
        whole = Bounded(words.reshape(shape), U64, is_given=x.is_given)
        return from_bits(with_unknown(whole, doubtful.reshape(shape)), result)

    return m.step("convert", formula, operands[0])


def _count_stored_bits(type_: Type) -> int:
    return 8 if type_.bits == 1 and "packed_storage" not in type_.encoding else type_.bits


@implements("tensor.concat")
def _concat(m: Machine, op: Op, operands: list[Value]) -> Value:
    (axis,), first = parse_integers(op.get("dim")), operands[0]
    for x in operands:
        require_shape(x, [None if n == axis else e for n, e in enumerate(first.shape)], first)
    repeats = len({x.name for x in operands}) < len(operands)
    return m.move(lambda *parts: np.concatenate(parts, axis), *operands, repeats=repeats)


@implements("tensor.pad")
def _pad(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), low, high = split_operands(op, operands)
    before, after = (
        m.read_mixed_list(op, "static_low", low),
        m.read_mixed_list(op, "static_high", high),
    )
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    (filling,) = m.run(op.body, make_index_grid(m, shape))
    kept = tuple(slice(max(-a, 0), n + min(b, 0)) for a, n, b in zip(before, x.shape, after))  # noqa: B905
    x = m.move(lambda a: a[kept], x)
    at = tuple(slice(max(a, 0), max(a, 0) + n) for a, n in zip(before, x.shape, strict=True))
    return write_elements(m, m.broadcast(filling, shape), at, x)


class Window:
    """The offsets, sizes and strides of a slice."""

    def __init__(self, offsets: Sequence[Value], sizes: Sequence[int], strides: Sequence[int]):
        self.offsets, self.sizes, self.strides = offsets, tuple(sizes), strides

    @classmethod
    def of(cls, m: Machine, op: Op, operands: Sequence[Value]) -> "Window":
        offsets, sizes, strides = split_operands(op, operands)[-3:]
        starts = [
            offsets.pop(0) if n < -(2**62) else m.make_exact(n)
            for n in parse_integers(op.get("static_offsets"))
        ]
        return cls(
            starts,
            m.read_mixed_list(op, "static_sizes", sizes),
            m.read_mixed_list(op, "static_strides", strides),
        )

    def read(self, m: Machine, x: Value) -> Value:
        at = self._slices(m, x.shape)
        if at is None:
            return read_elements(m, x, self._indices(m))
        return m.move(lambda a: a[(*at, ...)], x)

    def write(self, m: Machine, x: Value, new: Value) -> Value:
        at = self._slices(m, x.shape)
        if at is None:
            return m.leave_open(x, np.array(True), "writes out of range")
        return write_elements(m, x, at, reshape_value(m, new, self.sizes))

    def _indices(self, m: Machine) -> list[Value]:
        steps = zip(self.offsets, np.indices(self.sizes, sparse=True), self.strides, strict=True)
        return [
            m.make_exact(m.read_integer(start) + counts * stride) for start, counts, stride in steps
        ]

    def _slices(self, m: Machine, shape: Shape) -> tuple[slice, ...] | None:
        """None if it leaves the tensor."""
        slices = []
        for start, size, stride, extent in zip(self.offsets, self.sizes, self.strides, shape):  # noqa: B905
            first, span = m.read_integer(start), (size - 1) * stride
            fits = min(first, first + span) >= 0 and max(first, first + span) < extent
            m.note_need(start, max(-span, 0), extent - 1 - max(span, 0), np.array(not fits))
            if size and (not fits or (size > 1 and not stride)):
                return None
            step = stride or 1
            stop = first + span + (1 if step > 0 else -1)
            slices.append(slice(first, None if stop < 0 else stop, step) if size else slice(0, 0))
        return tuple(slices)


def drop_unit_axes(m: Machine, op: Op, x: Value) -> Value:
    """A slice may drop the axes whose size is a static 1."""
    wanted, shape = list(parse_type(op.result_types[0]).extents or ()), []
    sizes = parse_integers(op.get("static_sizes")) or x.shape
    for position, (size, extent) in enumerate(zip(sizes, x.shape, strict=True)):
        spare = len(x.shape) - position > len(wanted)
        if wanted and (size != 1 or not spare or wanted[0] == 1):
            shape.append(extent)
            wanted.pop(0)
    return reshape_value(m, x, shape)


@implements("tensor.extract_slice")
def _extract_slice(m: Machine, op: Op, operands: list[Value]) -> Value:
    part = Window.of(m, op, operands).read(m, operands[0])
    return drop_unit_axes(m, op, part)


@implements("tensor.insert_slice")
def _insert_slice(m: Machine, op: Op, operands: list[Value]) -> Value:
    return Window.of(m, op, operands).write(m, operands[1], operands[0])


@implements("flow.tensor.slice")
def _flow_slice(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), _, offsets, sizes, _ = split_operands(op, operands)
    part = Window(offsets, list(map(m.read_integer, sizes)), [1] * len(sizes)).read(m, x)
    return reshape_value(m, part, infer_result_shape(m, op, operands))


@implements("flow.tensor.update")
def _flow_update(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), _, offsets, (new,), _ = split_operands(op, operands)
    sizes = (1,) * (len(offsets) - len(new.shape)) + new.shape
    return Window(offsets, sizes, [1] * len(sizes)).write(m, x, new)


def _compute_packed_indices(op: Op, packed: Shape) -> list[Array]:
    """For each element of a packed tensor, its index in the plain one."""
    tiled = parse_integers(op.get("inner_dims_pos"))
    rank, at = len(packed) - len(tiled), np.indices(packed, sparse=True)
    order = parse_integers(op.get("outer_dims_perm")) or range(rank)
    places = [at[order.index(axis)] for axis in range(rank)]
    for position, axis in enumerate(tiled, rank):
        places[axis] = places[axis] * packed[position] + at[position]
    return places


@implements("linalg.pack", "tensor.pack")
def _pack(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), (packed,), padding, _ = split_operands(op, operands)
    at = list(map(m.make_exact, _compute_packed_indices(op, packed.shape)))
    y = m.broadcast(
        read_elements(m, x, at, "" if padding else "has no padding value"), packed.shape
    )
    return select(m, m.make_exact(mark_outside(at, x.shape), BOOL), padding[0], y) if padding else y


@implements("linalg.unpack", "tensor.unpack")
def _unpack(m: Machine, op: Op, operands: list[Value]) -> Value:
    packed, x = operands[:2]
    places = _compute_packed_indices(op, packed.shape)
    room = tuple(int(each.max(initial=-1)) + 1 for each in places)
    for extent, most in zip(x.shape, room, strict=True):
        if extent > most:
            raise RuleError(f"{most} packed elements cannot fill an extent of {extent}")

    def move(a: Array) -> Array:
        whole = np.empty(room, a.dtype)
        whole[tuple(places)] = a
        return whole[tuple(map(slice, x.shape))]

    return m.move(move, packed)
