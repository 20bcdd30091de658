"""Values as the expressions that give them."""

from collections.abc import Mapping
from typing import Any

from opspec_lowering.graph import Graph, Ref, TensorType
from opspec_lowering.graph.extents import is_dynamic

# How to spell the dynamic extents of earlier results, by identity: as numbers they are just ints.
Extents = Mapping[int, str]
NO_EXTENTS: Extents = {}


def value_text(value: Any, extents: Extents = NO_EXTENTS) -> str:
    """A value as an expression."""
    match value:
        case bool():
            return str(value).lower()
        case int() if is_dynamic(value):
            return extents.get(id(value)) or _extent_text(value, extents)
        case TensorType() if value.shape:
            return f"{value.dtype}{value_text(value.shape, extents)}"
        case Ref():
            return value.name
        case Graph():
            return "..."
        case tuple() | list():
            return f"[{', '.join(value_text(item, extents) for item in value)}]"
        case slice():
            ends = [
                "" if n is None else value_text(n, extents)
                for n in (value.start, value.stop, value.step)
            ]
            return ":".join(ends).removesuffix(":")
    return "..." if value is ... else repr(value)


def _extent_text(extent: Any, extents: Extents) -> str:
    if not extent.origin:
        return f"dynamic({int(extent)})"
    how, left, right = extent.origin
    if how == "dim":
        return f"shape({left})[{right}]"
    symbol = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}.get(how)
    a, b = value_text(left, extents), value_text(right, extents)
    return f"({a} {symbol} {b})" if symbol else f"{how}({a}, {b})"
