"""The kinds of attribute that an op can declare, as annotations of its parameters."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from opspec_lowering.graph import Graph, Number, Ref, TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError, suggestion


@dataclass(frozen=True)
class Kind:
    """`read` gives the value in its one normal form, or None if it is not of this kind."""

    description: str
    read: Callable[[Any], Any]
    choices: tuple[str, ...] = ()

    def __call__(self, name: str, value: object) -> Any:
        result = self.read(value)
        if result is None:
            hint = suggestion(value, self.choices) if isinstance(value, str) else ""
            raise RuleError(f"{name} must be {self.description}, got {shown(value)}{hint}")
        return result


def shown(value: object) -> str:
    """A value for a message: as a user would write it, and short."""
    match value:
        case bool():
            return str(value).lower()
        case tuple() | list():
            items = [shown(item) for item in value[:12]] + (["..."] if len(value) > 12 else [])
            return f"[{', '.join(items)}]"[:200]
        case Ref() | Number():
            return f"a tensor {value.type}"
        case slice():
            return "a slice"
    return repr(value)[:200]


def _whole(value: object) -> int | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    fits = isinstance(value, int) and not isinstance(value, bool) and abs(value) <= 2**64
    return value if fits and isinstance(value, int) else None


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def _several(read: Callable[[object], Any]) -> Callable[[object], tuple[Any, ...] | None]:
    def read_all(value: object) -> tuple[Any, ...] | None:
        items = tuple(map(read, value if isinstance(value, tuple) else (value,)))
        return None if None in items else items

    return read_all


def _type(value: object) -> TensorType | None:
    if isinstance(value, DType):
        return TensorType(value)
    return value if isinstance(value, TensorType) else None


def choice(*words: str) -> Kind:
    def read(value: object) -> str | None:
        return value.lower() if isinstance(value, str) and value.lower() in words else None

    return Kind(f"one of {', '.join(words)}", read, words)


def _layout(value: object) -> str | None:
    if not isinstance(value, str) or not re.fullmatch("[NCDHW]{3,5}", value.upper()):
        return None
    letters = value.upper()
    return letters if len(set(letters)) == len(letters) and {"N", "C"} < set(letters) else None


def _blocked_layout(value: object) -> str | None:
    form = "([NCDHW]+)((?:[1-9][0-9]{0,3}[NC]){0,4})"
    parts = re.fullmatch(form, value.upper()) if isinstance(value, str) else None
    outer = parts and _layout(parts[1])
    return outer + parts[2].lower() if parts and outer else None


_PAD_MODES = choice("valid", "same_upper", "same_lower")


def _pair(value: object) -> tuple[int, int] | None:
    sides = _several(_whole)(value)
    return (sides[0], sides[-1]) if sides and len(sides) <= 2 else None


def _index(value: object) -> tuple[object, ...] | None:
    def is_item(item: object) -> bool:
        if isinstance(item, slice):
            return all(n is None or isinstance(n, int) for n in (item.start, item.stop, item.step))
        return item is None or item is ... or (type(item) is not bool and isinstance(item, int))

    items = value if isinstance(value, tuple) else (value,)
    return items if all(map(is_item, items)) else None


WHOLE = Kind("a whole number", _whole)
WHOLES = Kind("a whole number or a list of them", _several(_whole))
NUMBER = Kind("a number", _number)
TYPE = Kind("a type such as f32[2, 3]", _type)
DTYPE = Kind("a dtype such as f32", lambda value: value if isinstance(value, DType) else None)
BODY = Kind("the name of a definition", lambda value: value if isinstance(value, Graph) else None)
PLAIN_LAYOUT = Kind("an order of the letters N, C and D, H, W, such as NHWC", _layout)
LAYOUT = Kind(f"{PLAIN_LAYOUT.description}, then any blocks, as in NCHW8c", _blocked_layout)
PADDING = Kind(
    "a number, a list, a list of [before, after], valid, same_upper or same_lower",
    lambda value: _PAD_MODES.read(value) or _several(_pair)(value),
    _PAD_MODES.choices,
)
PLAIN_KINDS: dict[object, Kind] = {
    int: WHOLE,
    float: NUMBER,
    bool: Kind("true or false", lambda value: bool(value) if value in (0, 1) else None),
    str: Kind("quoted text", lambda value: value if isinstance(value, str) else None),
    DType: DTYPE,
    TensorType: TYPE,
}

Ints = Annotated[tuple[int, ...], WHOLES]
Floats = Annotated[tuple[float, ...], Kind("a number or a list of them", _several(_number))]
Body = Annotated[Graph, BODY]
Layout = Annotated[str, PLAIN_LAYOUT]
BlockedLayout = Annotated[str, LAYOUT]
Pairs = Annotated[
    tuple[tuple[int, int], ...],
    Kind("a number, a list, or a list of [before, after]", _several(_pair)),
]
Padding = Annotated[str | tuple[tuple[int, int], ...], PADDING]
Index = Annotated[tuple[Any, ...], Kind("whole numbers, slices, None or ...", _index)]
# `native` is IREE's own op for it.
Lowering = Annotated[str, choice("default", "native")]
NO_PADDING = ((0, 0),)
