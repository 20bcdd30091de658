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
# Other dtypes for the accumulator and the result would crowd out the usual ones.
_RARE = ("accumulate", "out")


class Draw:
    """The random choices of one attempt at one node. `x` is the tensor that it is to read.

    Each method is named for what it draws, as in `draw.extent()`.
    """

    def __init__(
        self, random: Random, dtypes: Sequence[DType], pool: Sequence[Ref], x: Ref | None
    ) -> None:
        self.random = random
        self.sources: dict[str, Source] = {}  # of the inputs that this attempt made up
        self._dtypes = dtypes
        self._pool = pool
        self.x = x or self.input(self.shape(), self.dtype())

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *items: Item) -> Item:
        return self.random.choice(items)

    def extent(self) -> int:
        return self.random.choice(_SMALL if self.chance(0.7) else _LARGE)

    def shape(self, rank: int | None = None) -> Shape:
        rank = self.one_of(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5) if rank is None else rank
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
        return tuple(sorted(self.random.sample(range(rank), self.one_of(1, 1, min(2, rank), rank))))

    def permutation(self, items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(self.random.sample(items, len(items)))

    def divisor(self, number: int) -> int:
        return self.one_of(1, *(n for n in range(2, number + 1) if number % n == 0))

    def input(self, shape: Sequence[int], dtype: DType, *ends: float) -> Ref:
        """Its data lies between `ends`. With none it is at times positive, as log needs."""
        type_ = TensorType(dtype, tuple(shape))
        if not ends and dtype != BOOL and self.chance(0.3):
            ends = self.one_of((0.125, 1.0), (1.0, 3.0), (-4.0, 4.0)) if dtype.is_float else (1, 5)
        generator = "uniform" if dtype.is_float else "integers"
        ends = tuple(map(float, ends)) if dtype.is_float else ends
        name = f"x{len(self._pool) + len(self.sources)}"
        self.sources[name] = Source(generator if ends else "default", type_, ends)
        return Ref(name, type_)

    def tensor(self, shape: Sequence[int], dtype: DType | None = None) -> Ref:
        """Often one that the graph has, so that values are used twice and branches join."""
        type_ = TensorType(dtype or self.x.type.dtype, tuple(shape))
        same = [ref for ref in self._pool if ref.type == type_ and ref != self.x]
        if same and self.chance(0.6):
            return self.one_of(*same)
        if type_ == self.x.type and self.chance(0.08):
            return self.x
        return self.input(shape, type_.dtype)

    def indices(self, shape: Sequence[int], extent: int) -> Ref:
        low = -extent * self.chance(0.2)
        return self.input(shape, self.one_of(I32, I64), low, max(extent - 1, 0))

    def layout(self, rank: int) -> str:
        spatial = "DHW"[max(5 - rank, 0) :]
        any_order = "".join(self.permutation(f"NC{spatial}"))
        return self.one_of(*[f"N{spatial}C"] * 3, f"NC{spatial}", any_order)

    def related_shape(self) -> Shape:
        """A shape that the other operands of an op on x tend to have."""
        shape = self.x.type.shape
        at = self.axis() % len(shape) if shape else 0
        return self.one_of(
            *[shape] * 4,
            *[tuple(1 if self.chance(0.5) else n for n in shape)] * 2,
            *((), shape[at:], shape[-1:], shape[1:2], shape[at : at + 1], shape[:-1]),
            (*shape[:at], self.extent(), *shape[at + 1 :]),
            (*shape[-1:], self.extent()),
            (self.extent(), *shape[-1:]),
            self.shape(self.one_of(1, 2)),
        )


def draw_arguments(op: Op, draw: Draw, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter's value, with the attributes in their normal form. Raises RuleError.

    `fixed` has those that a recipe chose, with None for a default.
    """
    share, shape = draw.one_of(0.1, 0.3, 0.6), draw.related_shape()
    guessed = [
        each
        for name, each in op.parameters.items()
        if name not in fixed
        and (each.default is REQUIRED or draw.chance(share * (0.2 if name in _RARE else 1)))
    ]
    is_placed = any(value is draw.x for value in fixed.values())
    values = {**fixed, **_draw_main_operands(op, draw, guessed, is_placed)}
    for parameter in (each for each in guessed if each.name not in values):
        if parameter.kind:
            values[parameter.name] = _draw_attribute(parameter.name, parameter.kind, draw)
        elif parameter.several:
            others = [draw.tensor(shape) for _ in range(draw.one_of(1, 2))]
            values[parameter.name] = draw.permutation([draw.x, *others])
        else:
            own = shape if draw.chance(0.8) else draw.related_shape()
            values[parameter.name] = _draw_operand(parameter, draw, own)
    return {name: _normalize(each, values.get(name)) for name, each in op.parameters.items()}


def _normalize(parameter: Parameter, value: Any) -> Any:
    if value is None and parameter.default is not REQUIRED:
        return parameter.default
    return parameter.kind(parameter.name, value) if parameter.kind else value


def _draw_main_operands(
    op: Op, draw: Draw, guessed: Sequence[Parameter], is_placed: bool
) -> dict[str, Ref]:
    """Which operand is x, unless a recipe has placed it, and which holds indices or labels for x.

    A signature does not say which operand must be integers, so each that may be is tried at times.
    """
    tensors = [each for each in guessed if each.kind is None and not each.several]
    chosen = {}
    unpromoted = [each.name for each in tensors if not each.promoted]
    if unpromoted and len(tensors) + is_placed > 1 and draw.chance(0.5):
        # It is seldom the first, as an embedding's may be.
        name = draw.one_of(*unpromoted, *unpromoted[1:] * 2)
        chosen[name] = _draw_labels(draw, may_stray=op.is_built_in)
    required = [each for each in tensors if each.default is REQUIRED and each.name not in chosen]
    if required and not is_placed:
        chosen[draw.one_of(*[each for each in required if each.promoted] or required[:1]).name] = (
            draw.x
        )
    return chosen


def _draw_labels(draw: Draw, may_stray: bool) -> Ref:
    """Integers that choose along an axis of x: one for each row along it, or any number of them.

    Our own ops are defined for an index that is out of range, but a user's need not be. So unless
    they `may_stray`, the integers fit every axis.
    """
    shape = draw.x.type.shape or (1,)
    at = draw.one_of(-1, -1, 1, draw.axis()) % len(shape)
    rows, kept = shape[:at] + shape[at + 1 :], (*shape[:at], 1, *shape[at + 1 :])
    own = draw.one_of(rows, rows, rows, kept, draw.related_shape(), draw.related_shape())
    return draw.indices(own, shape[at] if may_stray else min(shape))


def _draw_operand(parameter: Parameter, draw: Draw, shape: Shape) -> Ref | Number:
    dtype = draw.x.type.dtype
    if not parameter.promoted:
        return draw.tensor(shape, draw.one_of(*[dtype] * 6, dtype.working, BOOL, draw.dtype()))
    if dtype != BOOL and draw.chance(0.2):
        value = draw.one_of(*_NUMBERS) if dtype.is_float else draw.one_of(1, 2, 3, 7)
        return Number(value, TensorType(dtype))
    return draw.tensor(shape)


def _draw_per_spatial_axis(draw: Draw, *values: Any) -> tuple[Any, ...]:
    count = draw.one_of(1, max(draw.x.type.rank - 2, 1))
    return tuple(draw.one_of(*values) for _ in range(count))


def _draw_padding(draw: Draw) -> Any:
    sides = ((0, 0), (1, 1), (1, 1), (2, 2), (0, 1), (1, 0), (2, 1), (0, 3))
    per_axis = tuple(draw.one_of(*sides) for _ in draw.x.type.shape)
    return draw.one_of(
        _draw_per_spatial_axis(draw, *sides), per_axis, draw.one_of("same_upper", "same_lower")
    )


# Ops share their attributes' names, and a name says more than a kind does.
_BY_NAME: dict[str, Callable[[Draw], Any]] = {
    "axis": Draw.axis,
    "axes": Draw.axes,
    "perm": lambda draw: draw.permutation(range(draw.x.type.rank)),
    "shape": Draw.related_shape,
    "window": lambda draw: _draw_per_spatial_axis(draw, 1, 2, 2, 3, 3, 5),
    "stride": lambda draw: _draw_per_spatial_axis(draw, 1, 2, 2, 3),
    "dilation": lambda draw: _draw_per_spatial_axis(draw, 1, 2, 3),
    "padding": _draw_padding,
    "epsilon": lambda draw: draw.one_of(1e-5, 1e-3, 0.125),
}
_OF_ANY_KIND: tuple[Callable[[Draw], Any], ...] = (
    lambda draw: draw.one_of(True, False),
    lambda draw: draw.one_of(-1, 0, 1, 2, 2, 3, 4, 5),
    lambda draw: draw.one_of(*_NUMBERS),
    lambda draw: _draw_per_spatial_axis(draw, 1, 2, 2, 3),
    lambda draw: tuple(draw.one_of(1, 1, 2, 3) for _ in draw.x.type.shape),
    lambda draw: draw.layout(draw.x.type.rank),
    lambda draw: draw.one_of(draw.x.type, TensorType(draw.dtype(), draw.shape())),
    Draw.dtype,
)


def _draw_attribute(name: str, kind: Kind, draw: Draw) -> Any:
    if name in _BY_NAME and kind.read(value := _BY_NAME[name](draw)) is not None:
        return value
    if kind.choices:
        return draw.one_of(*kind.choices)
    guesses = (guess(draw) for guess in draw.permutation(_OF_ANY_KIND))
    return next((value for value in guesses if kind.read(value) is not None), None)
