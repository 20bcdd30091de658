"""MLIR's tensor values, made lazily: one that nothing asks for may be fused into its user."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opspec_lowering.emit.linalg.bindings import ir, tensor
from opspec_lowering.emit.linalg.builder.scalar import INDEX, Scalar, element_type, number
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import Dynamic, is_always, is_dynamic, require_computable

_INDEX_OPS = {
    "add": "arith.addi",
    "sub": "arith.subi",
    "mul": "arith.muli",
    "floordiv": "arith.floordivsi",
    "max": "arith.maxsi",
    "min": "arith.minsi",
}


@dataclass(frozen=True, eq=False)
class Value:
    type: TensorType
    emit: Callable[["Emitter"], Any] = field(repr=False)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def is_empty(self) -> bool:
        return any(is_always(extent, 0) for extent in self.shape)

    def __str__(self) -> str:
        return str(self.type)


def placeholder(type_: TensorType) -> Value:
    """A tensor whose elements are not defined."""
    return Value(type_, lambda emitter: emitter.empty(type_))


def tensor_type(type_: TensorType) -> Any:
    unknown = ir.ShapedType.get_dynamic_size()
    extents = [unknown if is_dynamic(extent) else extent for extent in type_.shape]
    return ir.RankedTensorType.get(extents, element_type(type_.dtype))


class Emitter:
    """Turns tensors into MLIR values at the current insertion point, each of them once."""

    def __init__(self, arguments: dict[str, Any], style: Style) -> None:
        self.style = style
        self._arguments = arguments
        self._values: dict[Value, Any] = {}
        self._extents: dict[str, Scalar] = {}
        self._shared: dict[Callable[[Emitter], Any], Any] = {}
        # Where each node's result was written, for bodies that hold more than one node.
        self.locations: dict[Value, Any] = {}

    def __call__(self, x: Value) -> Any:
        if x not in self._values:
            with self.locations.get(x, ir.Location.current):
                value = self.empty(x.type) if x.is_empty else x.emit(self)
                self._values[x] = self.as_type(value, x.type)
        return self._values[x]

    def nested(self) -> "Emitter":
        """For a region: it may use all that is emitted so far, and what it emits stays inside."""
        inner = copy.copy(self)
        inner._values, inner._extents = dict(self._values), dict(self._extents)
        inner._shared = dict(self._shared)
        return inner

    def has(self, x: Value) -> bool:
        return x in self._values

    def once(self, emit: Callable[["Emitter"], Any]) -> Any:
        """For an op with several results, which each ask for it."""
        if emit not in self._shared:
            self._shared[emit] = emit(self)
        return self._shared[emit]

    def as_type(self, value: Any, type_: TensorType) -> Any:
        """Casts between static and dynamic extents."""
        wanted = tensor_type(type_)
        return value if value.type == wanted else tensor.CastOp(wanted, value).result

    def extent(self, extent: int) -> Scalar:
        if not isinstance(extent, Dynamic):
            return number(extent, INDEX)
        if extent.formula not in self._extents:
            self._extents[extent.formula] = self._compute_extent(extent)
        return self._extents[extent.formula]

    def _compute_extent(self, extent: Dynamic) -> Scalar:
        require_computable([extent])
        how, left, right = extent.origin
        if how == "dim":
            axis = number(right, INDEX).value
            return Scalar(tensor.DimOp(self._arguments[left], axis).result, INDEX)
        if how == "mod":
            return self.extent(left - left // right * right)
        return self.extent(left).apply(_INDEX_OPS[how], self.extent(right))

    def mixed(self, extents: Sequence[int]) -> tuple[list[Any], list[int]]:
        """The dynamic values and the static list that tensor ops take side by side."""
        unknown = ir.ShapedType.get_dynamic_size()
        values = [self.extent(extent).value for extent in extents if is_dynamic(extent)]
        return values, [unknown if is_dynamic(extent) else extent for extent in extents]

    def empty(self, type_: TensorType) -> Any:
        sizes, _ = self.mixed(type_.shape)
        return ir.Operation.create("tensor.empty", [tensor_type(type_)], sizes).result
