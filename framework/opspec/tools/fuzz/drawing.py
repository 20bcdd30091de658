"""Guesses at an op's arguments from its signature alone. The shape rule has the last word."""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, TypeVar

from opspec.program.data import Source
from opspec_lowering.graph import Number, Ref, Shape, TensorType
from opspec_lowering.graph.attributes import Kind
from opspec_lowering.graph.dtypes import BOOL, DTYPES, I32, I64, DType
from opspec_lowering.ops.record import REQUIRED, Op, Parameter

Item = TypeVar("Item")

# Ones, primes, vector widths and their neighbours.
_SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)
_LARGE = (9, 12, 13, 15, 16, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129, 257)
_MOST_INPUT_ELEMENTS = 6000
_DTYPE_WEIGHTS = {"f32": 44, "f16": 12, "bf16": 9, "i32": 9, "i8": 5, "bool": 3, "i64": 3, "f64": 3}
_NUMBERS = (0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, -0.5, -1.0)
_INDEX_NAMES = ("indices", "index", "n", "count", "target", "labels")


class Draw:
    """One attempt at one node. `x` is the tensor that the node is to read."""

    def __init__(
        self, random: Random, dtypes: Sequence[DType], pool: Sequence[Ref], x: Ref | None
    ) -> None:
        self.random = random
        self.sources: dict[str, Source] = {}  # of the inputs that this attempt made up
        self._dtypes = dtypes
        self._pool = pool
        self.x = x or self.new(self.shape(), self.dtype())

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one(self, *items: Item) -> Item:
        return self.random.choice(items)

    def extent(self) -> int:
        return self.random.choice(_SMALL if self.chance(0.7) else _LARGE)

    def shape(self, rank: int | None = None) -> Shape:
        rank = self.one(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5) if rank is None else rank
        while True:
            shape = tuple(0 if self.chance(0.004) else self.extent() for _ in range(rank))
            if math.prod(shape) <= _MOST_INPUT_ELEMENTS:
                return shape

    def dtype(self) -> DType:
        dtypes = self._dtypes or list(DTYPES.values())
        return self.random.choices(dtypes, [_DTYPE_WEIGHTS.get(t.name, 1) for t in dtypes])[0]

    def axis(self) -> int:
        rank = max(self.x.type.rank, 1)
        return self.random.randrange(rank) - rank * self.chance(0.2)

    def axes(self) -> tuple[int, ...]:
        rank = max(self.x.type.rank, 1)
        return tuple(sorted(self.random.sample(range(rank), self.one(1, 1, min(2, rank), rank))))

    def shuffled(self, items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(self.random.sample(items, len(items)))

    def divisor(self, number: int) -> int:
        return self.one(1, *(n for n in range(2, number + 1) if number % n == 0))

    def new(self, shape: Sequence[int], dtype: DType, *ends: float) -> Ref:
        """An input. Some are positive or small, which ops such as log and shifts need."""
        type_ = TensorType(dtype, tuple(shape))
        if not ends and dtype != BOOL and self.chance(0.3):
            ends = self.one((0.125, 1.0), (1.0, 3.0), (-4.0, 4.0)) if dtype.is_float else (1, 5)
        generator = "uniform" if dtype.is_float else "integers"
        ends = tuple(map(float, ends)) if dtype.is_float else ends
        name = f"x{len(self._pool) + len(self.sources)}"
        self.sources[name] = Source(generator if ends else "default", type_, ends)
        return Ref(name, type_)

    def tensor(self, shape: Sequence[int], dtype: DType | None = None) -> Ref:
        """Often one that the graph has already, so that values are used twice and branches join."""
        type_ = TensorType(dtype or self.x.type.dtype, tuple(shape))
        same = [ref for ref in self._pool if ref.type == type_ and ref != self.x]
        if same and self.chance(0.6):
            return self.one(*same)
        if type_ == self.x.type and self.chance(0.08):
            return self.x
        return self.new(shape, type_.dtype)

    def indices(self, shape: Sequence[int], extent: int) -> Ref:
        low = -extent * self.chance(0.2)
        return self.new(shape, self.one(I32, I64), low, max(extent - 1, 0))

    def related_shape(self) -> Shape:
        """One that the other operands of an op on x tend to have."""
        shape = self.x.type.shape
        at = self.axis() % len(shape) if shape else 0
        return self.one(
            *[shape] * 4,
            *[tuple(1 if self.chance(0.5) else n for n in shape)] * 2,
            *((), shape[at:], shape[-1:], shape[1:2], shape[at : at + 1], shape[:-1]),
            (*shape[:at], self.extent(), *shape[at + 1 :]),
            (*shape[-1:], self.extent()),
            (self.extent(), *shape[-1:]),
            self.shape(self.one(1, 2)),
        )


def arguments_for(op: Op, draw: Draw, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter's value, with the attributes in their normal form. Raises RuleError."""
    arguments: dict[str, Any] = {}
    optional, shape = draw.one(0.1, 0.3, 0.6), draw.related_shape()
    tensors = [
        name
        for name, each in op.parameters.items()
        if each.kind is None and each.default is REQUIRED
    ]
    promoted = [name for name in tensors if op.parameters[name].promoted]
    is_placed = any(value is draw.x for value in fixed.values())
    subject = None if is_placed or not tensors else draw.one(*promoted or tensors[:1])
    for name, parameter in op.parameters.items():
        # Other dtypes for the accumulator and the result would crowd out the usual ones.
        share = 0.2 if name in ("accumulate", "out") else 1
        if name in fixed:
            value = fixed[name]
        elif parameter.default is not REQUIRED and not draw.chance(optional * share):
            value = None
        elif parameter.kind:
            value = _attribute(name, parameter.kind, draw)
        elif parameter.several:
            value = draw.shuffled([draw.x, *(draw.tensor(shape) for _ in range(draw.one(1, 2)))])
        elif name == subject:
            value = draw.x
        else:
            value = _operand(parameter, draw, shape if draw.chance(0.8) else draw.related_shape())
        if value is None and parameter.default is not REQUIRED:
            arguments[name] = parameter.default
        else:
            arguments[name] = parameter.kind(name, value) if parameter.kind else value
    return arguments


def _operand(parameter: Parameter, draw: Draw, shape: Shape) -> Ref | Number:
    dtype = draw.x.type.dtype
    if parameter.promoted:
        if dtype != BOOL and draw.chance(0.2):
            value = draw.one(*_NUMBERS) if dtype.is_float else draw.one(1, 2, 3, 7)
            return Number(value, TensorType(dtype))
        return draw.tensor(shape)
    if parameter.name in _INDEX_NAMES and draw.chance(0.7):
        return draw.indices(shape, min(draw.x.type.shape, default=3))
    return draw.tensor(shape, draw.one(*[dtype] * 6, dtype.working, BOOL, draw.dtype()))


def _per_spatial_axis(draw: Draw, *values: Any) -> tuple[Any, ...]:
    count = draw.one(1, max(draw.x.type.rank - 2, 1))
    return tuple(draw.one(*values) for _ in range(count))


def _padding(draw: Draw) -> Any:
    sides = ((0, 0), (1, 1), (1, 1), (2, 2), (0, 1), (1, 0), (2, 1), (0, 3))
    per_axis = tuple(draw.one(*sides) for _ in draw.x.type.shape)
    return draw.one(_per_spatial_axis(draw, *sides), per_axis, draw.one("same_upper", "same_lower"))


def layout(draw: Draw, rank: int) -> str:
    spatial = "DHW"[max(5 - rank, 0) :]
    return draw.one(*[f"N{spatial}C"] * 3, f"NC{spatial}", "".join(draw.shuffled(f"NC{spatial}")))


# Ops share their attributes' names, and a name says more than a kind does.
_BY_NAME: dict[str, Callable[[Draw], Any]] = {
    "axis": Draw.axis,
    "axes": Draw.axes,
    "perm": lambda draw: draw.shuffled(range(draw.x.type.rank)),
    "shape": Draw.related_shape,
    "window": lambda draw: _per_spatial_axis(draw, 1, 2, 2, 3, 3, 5),
    "stride": lambda draw: _per_spatial_axis(draw, 1, 2, 2, 3),
    "dilation": lambda draw: _per_spatial_axis(draw, 1, 2, 3),
    "padding": _padding,
    "epsilon": lambda draw: draw.one(1e-5, 1e-3, 0.125),
}
_OF_ANY_KIND: tuple[Callable[[Draw], Any], ...] = (
    lambda draw: draw.one(True, False),
    lambda draw: draw.one(-1, 0, 1, 2, 2, 3, 4, 5),
    lambda draw: draw.one(*_NUMBERS),
    lambda draw: _per_spatial_axis(draw, 1, 2, 2, 3),
    lambda draw: tuple(draw.one(1, 1, 2, 3) for _ in draw.x.type.shape),
    lambda draw: layout(draw, draw.x.type.rank),
    lambda draw: draw.one(draw.x.type, TensorType(draw.dtype(), draw.shape())),
    Draw.dtype,
)


def _attribute(name: str, kind: Kind, draw: Draw) -> Any:
    if name in _BY_NAME and kind.read(value := _BY_NAME[name](draw)) is not None:
        return value
    if kind.choices:
        return draw.one(*kind.choices)
    guesses = (guess(draw) for guess in draw.shuffled(_OF_ANY_KIND))
    return next((value for value in guesses if kind.read(value) is not None), None)
