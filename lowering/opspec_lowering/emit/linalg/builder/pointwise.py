"""Tensors defined one element at a time.

Such a tensor that nothing has asked for yet is computed inside its user's body. That is how a
node becomes one generic, and how `--fusion merged` puts many nodes in one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opspec_lowering.emit.linalg.bindings import ir, linalg, tensor
from opspec_lowering.emit.linalg.builder.core import Emitter, Value
from opspec_lowering.emit.linalg.builder.region import emit_generic
from opspec_lowering.emit.linalg.builder.scalar import INDEX, Scalar, loop_index, number
from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import Dynamic, broadcast_shape, is_dynamic


@dataclass(frozen=True)
class Reader:
    """Reads a tensor at indices computed in a body. The caller keeps them in range."""

    value: Any
    dtype: DType
    shape: tuple[Scalar, ...]

    def __getitem__(self, indices: Sequence[Scalar]) -> Scalar:
        return Scalar(tensor.extract(self.value, [index.value for index in indices]), self.dtype)


def reader(emitter: Emitter, x: Value) -> Reader:
    return Reader(emitter(x), x.dtype, tuple(map(emitter.extent, x.shape)))


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The `emit` of a pointwise tensor."""

    type: TensorType
    operands: tuple[Value, ...]
    body: Callable[..., Scalar]
    indexed: bool = False
    sources: tuple[Value, ...] = ()
    extents: tuple[int, ...] = ()

    def __call__(self, emitter: Emitter) -> Any:
        shape = self.type.shape
        inlined, leaves = self._parts(emitter)
        values = [Scalar(emitter(leaf), leaf.dtype) for leaf in leaves]
        readers = [reader(emitter, source) for source in self.sources]
        extents = {
            formula: [emitter.extent(n) for n in formula.extents]
            for formula in (*inlined.values(), self)
        }

        def body(*arguments: Scalar) -> list[Scalar]:
            elements = dict(zip(leaves, arguments, strict=False))
            for part, formula in inlined.items():
                with emitter.locations.get(part, ir.Location.current):
                    elements[part] = formula._element(elements, shape, extents[formula])
            return [self._element(elements, shape, [*readers, *extents[self]])]

        def indexing(loops: list[Any]) -> list[list[Any]]:
            reads = (_loops_of(leaf.shape, shape) for leaf in leaves)
            return [*([0 if n is None else loops[n] for n in read] for read in reads), loops]

        init = Scalar(emitter.empty(self.type), self.type.dtype)
        return emit_generic(values, [init], len(shape), indexing, body)[0]

    def _parts(self, emitter: Emitter) -> tuple[dict[Value, "Pointwise"], list[Value]]:
        """The tensors to compute in this body, operands first, and those to read."""
        inlined: dict[Value, Pointwise] = {}
        leaves: dict[Value, None] = {}
        pending = [(operand, False) for operand in reversed(self.operands)]
        while pending:
            x, operands_done = pending.pop()
            formula = x.emit.formula if isinstance(x.emit, Fill) else x.emit
            if not isinstance(formula, Pointwise) or formula.sources or emitter.has(x):
                leaves[x] = None
            elif operands_done:
                inlined[x] = formula
            elif x not in inlined:
                pending += [(x, True), *((each, False) for each in reversed(formula.operands))]
        return inlined, list(leaves)

    def _element(
        self, elements: dict[Value, Scalar], shape: Shape, given: Sequence[Reader | Scalar]
    ) -> Scalar:
        if not self.indexed:
            return self.body(*(elements[operand] for operand in self.operands))
        loops = _loops_of(self.type.shape, shape)
        at = [number(0, INDEX) if loop is None else loop_index(loop) for loop in loops]
        return self.body(at, *given)


@dataclass(frozen=True, eq=False)
class Fill:
    """The `emit` of a tensor with one value: linalg.fill alone, a constant inside a body."""

    type: TensorType
    value: float

    @property
    def formula(self) -> Pointwise:
        return Pointwise(self.type, (), lambda: number(self.value, self.type.dtype))

    def __call__(self, emitter: Emitter) -> Any:
        value, empty = number(self.value, self.type.dtype).value, emitter.empty(self.type)
        created = linalg.FillOp([empty.type], [value], [empty])
        linalg.fill_builtin_region(created.operation)
        return created.result


def _loops_of(shape: Shape, result: Shape) -> list[int | None]:
    """For each axis, the result's loop that indexes it, or None where it is broadcast."""

    def stretched(own: int, full: int) -> bool:
        return own == 1 and (full != 1 or (is_dynamic(full) and not is_dynamic(own)))

    loops = enumerate(shape, len(result) - len(shape))
    return [None if stretched(extent, result[loop]) else loop for loop, extent in loops]


def elementwise(body: Callable[..., Scalar], *operands: Value, dtype: DType | None = None) -> Value:
    """`body` of each element of the broadcast operands. The dtype defaults to the first's."""
    type_ = TensorType(dtype or operands[0].dtype, broadcast_shape(*(x.shape for x in operands)))
    return Value(type_, Pointwise(type_, operands, body))


def generate(
    type_: TensorType, body: Callable[..., Scalar], *sources: Value, extents: Sequence[int] = ()
) -> Value:
    """`body(at, *readers, *extents)` of each element's indices.

    It gets a Reader for each source, then each of the extents, dynamic or not, as an index.
    """
    return Value(type_, Pointwise(type_, (), body, True, sources, tuple(extents)))


def full(type_: TensorType, value: float) -> Value:
    if isinstance(value, Dynamic):
        return generate(type_, lambda _, known: known.to(type_.dtype), extents=[value])
    return Value(type_, Fill(type_, value))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else elementwise(lambda a: a.to(dtype), x, dtype=dtype)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    type_ = TensorType(x.dtype, tuple(shape))
    return Value(type_, Pointwise(type_, (x,), lambda a: a))


def extent(value: int, dtype: DType) -> Value:
    """An extent, dynamic or not, as a tensor of rank 0."""
    return full(TensorType(dtype), value)
