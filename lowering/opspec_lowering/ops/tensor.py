"""The traced tensor, and the `ops` that formulas, gradients and front ends are written with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opspec_lowering.graph import Array, Graph, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import I64, DType
from opspec_lowering.graph.extents import is_same_shape


def _operator(op: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def method(self: "Tensor", other: "Tensor | float") -> "Tensor":
        made: Tensor = self.ops.call(op, *((other, self) if reflected else (self, other)))
        return made

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A tensor whose elements come later. Its operators call the ops of the same meaning."""

    type: TensorType
    ops: "Ops"
    value: Any = None  # what stands for it there: a graph's Ref, an MLIR value or a variable's name
    # What an emitter may know of the data, so that it can leave out a guard.
    known: Array | None = None  # its elements, if every run has the same
    is_literal: bool = False  # whether it is a bare number
    origin: Ref | None = None  # the graph's tensor that all of its elements are taken from
    is_moved: bool = False  # whether they are in other places than there
    finite_with: tuple["Tensor", ...] | None = None  # it is finite if these are

    def __repr__(self) -> str:
        return str(self.type)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def size(self) -> int:
        return self.type.size

    def to(self, dtype: DType) -> "Tensor":
        return self if dtype == self.type.dtype else self.ops.convert(self, dtype)

    def wide(self) -> "Tensor":
        """In f32, if it is a narrower float."""
        return self.to(self.type.dtype.working)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """As the op, but it adds nothing if this is the shape already."""
        return self if is_same_shape(self.shape, shape) else self.ops.reshape(self, shape)

    def narrow(self, axis: int, start: int, size: int) -> "Tensor":
        """`size` elements along the axis, from `start`."""
        return self[along(axis % self.rank, slice(start, start + size))]

    def is_within(self, low: float, high: float) -> bool:
        """Whether every element may be taken to be from `low` to `high`, and so not NaN."""
        return self.ops.assume(are_within, self, low, high)

    def is_finite(self) -> bool:
        """Whether it may be taken to hold neither NaN nor Inf."""
        if not self.dtype.is_float or self.is_within(self.dtype.lowest, self.dtype.highest):
            return True
        return self.finite_with is not None and all(x.is_finite() for x in self.finite_with)

    def has_no_nan(self) -> bool:
        """Whether it may be taken to hold no NaN."""
        return not self.dtype.is_float or self.is_within(-math.inf, math.inf) or self.is_finite()

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __xor__, __matmul__ = _operator("bitwise_xor"), _operator("matmul")
    __getitem__ = _operator("getitem")
    __hash__ = object.__hash__
    __iter__ = None  # or Python would index it until that raises
    __array_ufunc__ = None  # so that a NumPy number on the left defers to the operators here

    def __neg__(self) -> "Tensor":
        return self.ops.negative(self)

    def __invert__(self) -> "Tensor":
        return self.ops.invert(self)

    def __abs__(self) -> "Tensor":
        return self.ops.abs(self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the kernel runs; use ops.where")


class Ops(ABC):
    """`ops.NAME(...)` calls a built-in op: it adds a node, emits code or just finds the type."""

    # These give a tuple of tensors, or may.
    split: Callable[..., Any]
    top_k: Callable[..., Any]
    scan: Callable[..., Any]
    cond: Callable[..., Any]
    grad: Callable[..., Any]
    rnn: Callable[..., Any]
    gru: Callable[..., Any]
    lstm: Callable[..., Any]

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self.call, name)

    @abstractmethod
    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """A Tensor, or a tuple of them for an op that gives a list. Raises RuleError."""

    @abstractmethod
    def literal(self, number: float, dtype: DType) -> Tensor:
        """A number or an extent, as a tensor of rank 0."""

    @abstractmethod
    def constant(self, elements: Any, dtype: DType = I64) -> Tensor:
        """An array or a nested list, as a tensor."""

    @abstractmethod
    def inline(self, body: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Calls the ops of a loop's or a branch's body here, and gives its outputs."""

    def assume(self, test: Callable[..., Any], *arguments: Any) -> bool:
        """Whether the code may rely on `test`, which gets each tensor's elements in its place."""
        given = [each.known if isinstance(each, Tensor) else each for each in arguments]
        return all(each is not None for each in given) and bool(test(*given))

    def full(self, type_: TensorType, number: float) -> Tensor:
        return self.broadcast(self.literal(number, type_.dtype), type_.shape)


class BackwardOps(Ops):
    """What a gradient is written with. It adds nodes to the graph that is differentiated."""

    @abstractmethod
    def vjp(
        self, forward: Callable[[], Any], cotangents: Sequence[Any], operands: Sequence[Tensor]
    ) -> list[Any]:
        """The operands' gradients, or None for zero, from those of what `forward` returns.

        An operand that stands twice gets its gradient once.
        """

    @abstractmethod
    def backpropagate(self, y: Tensor, dy: Tensor, wanted: Sequence[Tensor]) -> list[Any]:
        """The gradients of earlier tensors, or None for zero, through the nodes that made y."""

    @abstractmethod
    def depends_on(self, y: Tensor, x: Tensor) -> bool: ...

    @abstractmethod
    def unrounded(self) -> AbstractContextManager[None]:
        """For the steps that a kernel must compute in f32, unless it has the liberty `narrow`."""


def are_within(elements: Array, low: float, high: float) -> bool:
    exact = elements if elements.dtype.kind in "iu" else elements.astype(np.float64)
    return not exact.size or bool(low <= exact.min().item() and exact.max().item() <= high)


def along(axis: int, item: object) -> tuple[object, ...]:
    """The index that applies an item to one axis."""
    return (*[slice(None)] * axis, item)


def as_tuple(made: Any) -> tuple[Any, ...]:
    """The results of an op that gives one or several."""
    return tuple(made) if isinstance(made, tuple | list) else (made,)


def list_tensors(arguments: Mapping[str, Any]) -> list[Tensor]:
    groups = (each if isinstance(each, tuple) else (each,) for each in arguments.values())
    return [item for group in groups for item in group if isinstance(item, Tensor)]


def map_tensors(arguments: Mapping[str, Any], replace: Callable[[Tensor], Any]) -> dict[str, Any]:
    """An op's arguments with each tensor replaced, and the attributes as they are."""

    def visit(argument: object) -> object:
        if isinstance(argument, tuple) and argument and isinstance(argument[0], Tensor):
            return tuple(map(replace, argument))
        return replace(argument) if isinstance(argument, Tensor) else argument

    return {name: visit(argument) for name, argument in arguments.items()}
