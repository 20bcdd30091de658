"""Where a tensor's elements come from."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opspec.program.indices import draw_class_labels, draw_page_table
from opspec.program.rounding import nearest
from opspec.program.sharing import is_shared
from opspec.program.tensor_files import read_tensor
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.attributes import DTYPE, NUMBER, TYPE, WHOLE, shown
from opspec_lowering.graph.dtypes import BOOL, E8M0, F4, DType, dtype_of
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.strides import count_storage, view_array

_CHUNK = 1 << 20
# The generators whose elements depend on each other.
_DRAWN_TOGETHER: dict[str, Callable[..., Array]] = {
    "class_labels": draw_class_labels,
    "page_table": draw_page_table,
}


@dataclass(frozen=True)
class Source:
    """A generator's name and its checked arguments. `default` is a type written alone."""

    generator: str
    type: TensorType
    arguments: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        return f"{self.generator}({self.type}, ...)"

    def array(self, name: str, seed: int) -> Array:
        dtype, shape = self.type.dtype, tuple(map(int, self.type.shape))
        if self.generator == "load":
            return _converted(read_tensor(self.arguments[0], self.arguments[1], dtype), dtype)
        if self.generator in ("values", "full", "edges"):
            listed = self.arguments or _edge_values(dtype)
            return np.resize(_exactly(listed, dtype), shape)
        digest = hashlib.sha256(repr((seed, name, dtype.name, shape)).encode()).digest()
        random = np.random.default_rng(int.from_bytes(digest))
        if draw := _DRAWN_TOGETHER.get(self.generator):
            return draw(random, shape, *self.arguments).astype(dtype.numpy)
        flat = np.empty(self.type.size, dtype.numpy)
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            part[:] = self._draw(random, part.size)
        return flat.reshape(shape)

    def _draw(self, random: "np.random.Generator", count: int) -> Array:
        dtype = self.type.dtype
        if dtype.is_storage and not self.arguments:
            return np.asarray(random.choice(_ordinary_values(dtype), count))
        generator, (first, second) = (
            _default(dtype) if not self.arguments else (self.generator, self.arguments)
        )
        if generator == "integers":
            wide = np.uint64 if dtype.kind == "unsigned" else np.int64
            return nearest(random.integers(first, second, count, wide, endpoint=True), dtype)
        if generator == "uniform":
            share = random.random(count)
            drawn = first * (1 - share) + second * share
        else:
            drawn = random.normal(first, second, count)
        return _converted(
            drawn if dtype.is_float else np.floor(drawn + 0.5 * (generator == "normal")),
            dtype,
            clamp=True,
        )


@dataclass(frozen=True)
class Load:
    """`load(...)`, before the spec's folder is known."""

    file: str
    name: str | None
    dtype: DType | None

    def __repr__(self) -> str:
        return f"load({self.file!r})"

    def source(self, folder: Path) -> Source:
        path = folder / self.file
        stored = read_tensor(path, self.name, self.dtype)
        dtype = self.dtype or dtype_of(stored)
        if dtype is None:
            raise RuleError(f"{self.file} holds {stored.dtype}, which is not one of our dtypes")
        require(
            stored.dtype.kind not in "cOSUMm" and not stored.dtype.names,
            f"{self.file} holds {stored.dtype}, not real numbers",
        )
        # Bytes that are still packed would wrap unseen.
        if dtype.is_storage and stored.size and stored.dtype != dtype.numpy:
            wide = stored.astype(np.float64)
            for end in (float(wide.min()), float(wide.max())):
                fitting(int(end) if end.is_integer() else end, dtype)
        return Source("load", TensorType(dtype, stored.shape), (path, self.name))


@dataclass(frozen=True)
class Strided:
    """`strided(...)`: the source of an input's storage, and the view of it."""

    storage: Source
    shape: Shape
    strides: Shape

    def __repr__(self) -> str:
        return f"strided({TensorType(self.storage.type.dtype, self.shape)}, ...)"


def _ordinary_values(dtype: DType) -> Array:
    """Every value of a 4-bit dtype, or some scales of which none drowns the others."""
    codes = np.arange(125, 130) if dtype == E8M0 else np.arange(16)
    return codes.astype(np.uint8).view(dtype.numpy)


def _default(dtype: DType) -> tuple[str, tuple[Any, ...]]:
    if dtype.is_float:
        return "uniform", (-1.0, 1.0)
    # Past half of the bits, so that arithmetic in a narrower integer shows.
    high = 1 if dtype == BOOL else 1 << (dtype.bits // 2 + 2)
    return "integers", (-high if dtype.is_signed else 0, high)


def _converted(values: Array, dtype: DType, clamp: bool = False) -> Array:
    if values.dtype == dtype.numpy and not clamp:
        return values if is_shared(values) else np.array(values, order="C")
    if values.size > _CHUNK:  # the steps below each take 8 bytes an element
        flat, made = values.reshape(-1), np.empty(values.size, dtype.numpy)
        for start in range(0, flat.size, _CHUNK):
            made[start : start + _CHUNK] = _converted(flat[start : start + _CHUNK], dtype, clamp)
        return made.reshape(values.shape)
    stored = dtype_of(values)
    if clamp or (dtype.is_integer and stored and stored.is_float):
        high = (
            dtype.highest
            if float(dtype.highest) == dtype.highest
            else math.nextafter(dtype.highest, 0)
        )
        values = np.clip(np.nan_to_num(values.astype(np.float64)), dtype.lowest, high)
    return np.asarray(nearest(values, dtype), order="C")


def _exactly(numbers: tuple[Any, ...], dtype: DType) -> Array:
    if dtype.is_float:
        return nearest(np.array(numbers, np.float64), dtype)
    return np.array([int(number) for number in numbers], dtype.numpy)


def _edge_values(dtype: DType) -> tuple[Any, ...]:
    if dtype == E8M0:
        return (1.0, dtype.highest, dtype.lowest, math.nan, 2 * dtype.lowest, 0.5, 2.0)
    if dtype.bits == 4:
        return tuple(_ordinary_values(dtype).astype(np.float64).tolist())
    if not dtype.is_float:
        powers = [sign * (1 << bit) for bit in range(1, dtype.bits, 3) for sign in (1, -1)]
        ends = [0, 1, -1, dtype.highest, dtype.lowest, dtype.highest - 1, dtype.lowest + 1]
        wanted = ends + [power + step for power in powers for step in (0, -1, 1)]
        return tuple(n for n in dict.fromkeys(wanted) if dtype.lowest <= n <= dtype.highest)
    tiny, step = dtype.smallest_normal, dtype.epsilon
    sizes = [
        0.0,
        1.0,
        dtype.highest,
        *([math.inf] if dtype.has_infinity else []),
        tiny,
        tiny * step,
    ]
    sizes += [tiny * (1 - step), 0.5, 2.0, 1.5, 2.5]
    sizes += [power * near for power in (1, 2, 0.5, 128) for near in (1 - step / 2, 1 + step)]
    signed = [sign * size for size in sizes for sign in (1, -1)]
    return (*signed[:4], math.nan, *signed[4:])


def fitting(value: Any, dtype: DType) -> Any:
    """A number as written, if the dtype has a value for it."""
    require(isinstance(value, int | float), f"expected a number, got {shown(value)}")
    if not dtype.is_float:
        whole = isinstance(value, int) or value.is_integer()
        if not (whole and dtype.lowest <= value <= dtype.highest):
            raise RuleError(
                f"{value} is not a value of {dtype}, "
                f"which holds whole numbers from {dtype.lowest} to {dtype.highest}"
            )
    elif dtype in (F4, E8M0):
        require(
            dtype.lowest <= value <= dtype.highest or (dtype == E8M0 and math.isnan(value)),
            f"{value} is not a value of {dtype}, "
            f"which holds numbers from {dtype.lowest:g} to {dtype.highest:g}",
        )
    elif abs(value) > dtype.highest and not (math.isinf(value) and dtype.has_infinity):
        rounds_down = np.isfinite(nearest(np.array(float(value)), dtype))
        require(rounds_down, f"{value} is beyond the largest {dtype}, {dtype.highest:g}")
    return value


def flattened(items: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """A nested list's numbers and its shape."""
    if not isinstance(items, tuple):
        return (items,), ()
    if not any(isinstance(item, tuple) for item in items):
        return items, (len(items),)
    rows, shapes = zip(*map(flattened, items), strict=True)
    require(len(set(shapes)) == 1, "the rows of a nested list must be equally long")
    return tuple(number for row in rows for number in row), (len(items), *shapes[0])


def _finite(name: str, value: Any) -> float:
    number: float = NUMBER(name, value)
    require(math.isfinite(number), f"{name} must be finite, got {number}")
    return number


def _uniform(type: Any, low: Any = 0, high: Any = 1) -> Source:
    ends = _finite("low", low), _finite("high", high)
    require(low <= high, f"low must not be above high, got {low} and {high}")
    return Source("uniform", TYPE("type", type), ends)


def _normal(type: Any, mean: Any = 0, std: Any = 1) -> Source:
    require(_finite("std", std) >= 0, f"std must not be negative, got {std}")
    return Source("normal", TYPE("type", type), (_finite("mean", mean), abs(float(std))))


def _integers(type: Any, low: Any, high: Any) -> Source:
    type_ = TYPE("type", type)
    ends = tuple(fitting(WHOLE("an end", end), type_.dtype) for end in (low, high))
    require(low <= high, f"low must not be above high, got {low} and {high}")
    require(not type_.dtype.is_float or max(-low, high) < 2**63, "the ends must fit in i64")
    return Source("integers", type_, ends)


def _count_choices(name: str, count: Any, type_: TensorType) -> int:
    """How many classes or pages there are. The dtype must hold the number of the last."""
    require(type_.dtype.is_integer, f"needs an integer type, got {type_}")
    most = min(int(type_.dtype.highest) + 1, 2**62)
    require(1 <= WHOLE(name, count) <= most, f"{name} must be from 1 to {most}, got {count}")
    return int(count)


def _class_labels(type: Any, classes: Any, ignore_index: Any = -100, ignored: Any = 0.25) -> Source:
    type_, share = TYPE("type", type), _finite("ignored", ignored)
    count, hole = _count_choices("classes", classes, type_), WHOLE("ignore_index", ignore_index)
    require(0 <= share <= 1, f"ignored is a share, from 0 to 1; got {ignored}")
    return Source("class_labels", type_, (count, fitting(hole, type_.dtype) if share else 0, share))


def _page_table(type: Any, pages: Any) -> Source:
    type_ = TYPE("type", type)
    count = _count_choices("pages", pages, type_)
    require(type_.size <= count, f"{type_} needs {type_.size} distinct pages, got {pages}")
    return Source("page_table", type_, (count,))


def values(type: Any, items: Any) -> Source:
    type_ = TYPE("type", type)
    numbers, shape = flattened(items)
    require(len(numbers) == type_.size, f"{type_} needs {type_.size} values, got {len(numbers)}")
    require(
        len(shape) < 2 or shape == type_.shape,
        f"the list is nested as {list(shape)}, not as {type_}",
    )
    return Source("values", type_, tuple(fitting(number, type_.dtype) for number in numbers))


def _full(type: Any, value: Any) -> Source:
    type_ = TYPE("type", type)
    return Source("full", type_, (fitting(value, type_.dtype),))


def _strided(type: Any, strides: Any) -> Strided:
    """A generator draws the whole storage, so elements that overlap agree."""
    require(not isinstance(type, Load), "load the storage, and make the view with as_strided")
    source = type if isinstance(type, Source) else Source("default", TYPE("type", type))
    dtype, shape = source.type.dtype, source.type.shape
    require(not dtype.is_storage, f"{dtype} only stores values, and has no strided views")
    require(isinstance(strides, tuple), f"strides must be a list, got {shown(strides)}")
    steps = tuple(WHOLE("a stride", each) for each in strides)
    flat = TensorType(dtype, (count_storage(shape, steps),))
    if source.generator == "page_table":
        return Strided(_page_table(flat, *source.arguments), shape, steps)
    if source.generator != "values":
        return Strided(Source(source.generator, flat, source.arguments), shape, steps)
    require(flat.size <= _CHUNK, f"the storage of listed values is too large: {flat}")
    listed: dict[int, Any] = {}
    places = view_array(np.arange(flat.size), shape, steps).reshape(-1).tolist()
    for place, number in zip(places, source.arguments, strict=True):
        other = listed.setdefault(place, number)
        require(other is number or other == number, f"{other} and {number} lie in the same place")
    stored = tuple(listed.get(place, 0) for place in range(flat.size))
    return Strided(Source("values", flat, stored), shape, steps)


def _load(file: Any, name: Any = None, dtype: Any = None) -> Load:
    require(isinstance(file, str), f"file must be quoted text, got {shown(file)}")
    require(isinstance(name, str | None), f"name must be quoted text, got {shown(name)}")
    return Load(file, name, None if dtype is None else DTYPE("dtype", dtype))


GENERATORS: dict[str, Callable[..., Any]] = {
    "uniform": _uniform,
    "normal": _normal,
    "integers": _integers,
    "values": values,
    "full": _full,
    "edges": lambda type: Source("edges", TYPE("type", type)),
    "load": _load,
    "class_labels": _class_labels,
    "page_table": _page_table,
    "strided": _strided,
}
# Specs that are older than these generators may have definitions of the same names.
LATER_GENERATORS = ("class_labels", "page_table", "strided")
