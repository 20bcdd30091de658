"""Values as the expressions that give them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opspec_lowering.graph import Array, Graph, Ref, TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import Dynamic

# How to spell dynamic extents, by their formulas: as numbers they are just ints.
Extents = Mapping[str, str]
NO_EXTENTS: Extents = {}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}


def format_value(value: Any, extents: Extents = NO_EXTENTS) -> str:
    match value:
        case bool():
            return str(value).lower()
        case Dynamic():
            return extents.get(value.formula) or _format_extent(value, extents)
        case TensorType() if value.shape:
            return f"{value.dtype}{format_value(value.shape, extents)}"
        case Ref():
            return value.name
        case Graph():
            return "..."
        case tuple() | list():
            return f"[{', '.join(format_value(item, extents) for item in value)}]"
        case slice():
            ends = [
                "" if n is None else format_value(n, extents)
                for n in (value.start, value.stop, value.step)
            ]
            return ":".join(ends).removesuffix(":")
    return "..." if value is ... else repr(value)


def shorten_number(scalar: Array, dtype: DType) -> int | float:
    """The number with the fewest digits that rounds to this one: 0.1, not 0.10000000149011612."""
    if not dtype.is_float:
        whole: int = scalar.item()
        return whole
    exact = float(scalar)
    if math.isnan(exact):
        return math.nan  # text has no other NaN
    short = float(str(scalar.astype(dtype.working.numpy)[()]))
    return short if float(np.array(short).astype(dtype.numpy)) == exact else exact


def _format_extent(extent: Dynamic, extents: Extents) -> str:
    if not extent.origin:
        return f"dynamic({int(extent)})"
    how, left, right = extent.origin
    if how == "dim":
        return f"shape({left})[{right}]"
    a, b = format_value(left, extents), format_value(right, extents)
    return f"({a} {_SYMBOLS[how]} {b})" if how in _SYMBOLS else f"{how}({a}, {b})"
