"""The typed graph, as frozen records."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import is_dynamic

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Location:
    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True, repr=False)
class TensorType:
    dtype: DType
    shape: Shape = ()

    def __repr__(self) -> str:
        extents = (f"dynamic({n})" if is_dynamic(n) else str(n) for n in self.shape)
        return f"{self.dtype}[{', '.join(extents)}]" if self.shape else self.dtype.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(map(int, self.shape))

    @property
    def nbytes(self) -> int:
        return (self.size * self.dtype.bits + 7) // 8


@dataclass(frozen=True)
class Ref:
    """An input, a constant or a node's result."""

    name: str
    type: TensorType


@dataclass(frozen=True)
class Number:
    """A bare number that is an op's operand, already rounded to its dtype."""

    value: int | float
    type: TensorType
    # Beside a narrow float, the number as it was written, if the rounding changed it.
    unrounded: float | None = None

    @property
    def written(self) -> int | float:
        return self.value if self.unrounded is None else self.unrounded


@dataclass(frozen=True)
class GradientStep:
    """For the reference alone: marks a node that `grad` wrote, or a rounding the builder added."""

    op: str  # whose gradient it is a step of
    dtype: DType  # that op's 16-bit float, or else its narrowest
    may_round: bool = True  # whether a kernel may keep this node's result in that dtype


@dataclass(frozen=True)
class Node:
    op: str
    # Every parameter of the op: a Ref or Number, a tuple of them, or an attribute as written.
    arguments: Mapping[str, Any]
    results: tuple[Ref, ...]
    location: Location
    step: GradientStep | None = None
    scope: str = ""  # the part of a model that it belongs to, such as layers.3.mlp

    @property
    def operands(self) -> Iterator[Ref | Number]:
        for argument in self.arguments.values():
            for item in argument if isinstance(argument, tuple) else (argument,):
                if isinstance(item, Ref | Number):
                    yield item


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Ref, ...]
    constants: tuple[Ref, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, Ref]
    location: Location
    # For each output that is written into an input's buffer, that input's name.
    in_place: Mapping[str, str] = field(default_factory=dict)
    # The calls of expanded ops, such as grad and lstm, whose results some of the nodes compute.
    calls: tuple[Node, ...] = ()


def with_operands(
    arguments: Mapping[str, Any], replace: Callable[[Ref | Number], object]
) -> dict[str, Any]:
    """An op's arguments with each operand replaced and the attributes as they are."""

    def visit(argument: object) -> object:
        if isinstance(argument, Ref | Number):
            return replace(argument)
        if isinstance(argument, tuple) and argument and isinstance(argument[0], Ref | Number):
            return tuple(map(replace, argument))
        return argument

    return {name: visit(argument) for name, argument in arguments.items()}
