"""Extents that the compiler must not know.

A `Dynamic` is an int, so shape rules check it and compute with it as with any other. It also
remembers how it came from the function's arguments, so that the builder can compute it at run
time. A rule that branches on its value stays right: it only gives that size a module of its own.
"""

import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opspec_lowering.graph.errors import RuleError, require


class Dynamic(int):
    # ("dim", input name, axis), (operator name, left, right), or () until bound to an input.
    origin: tuple[Any, ...]
    # Equal for equal origins. A digest, because origins share parts and grow with each layer.
    formula: str
    # Whether the function's arguments are all that it takes to compute it.
    is_bound: bool

    def __new__(cls, value: int, origin: tuple[Any, ...] = ()) -> "Dynamic":
        extent = super().__new__(cls, value)
        extent.origin = origin
        parts = [_formula(part) for part in origin] or [int(value)]
        extent.formula = hashlib.sha256(repr(parts).encode()).hexdigest()
        extent.is_bound = bool(origin) and all(map(is_computable, origin))
        return extent

    def __neg__(self) -> int:
        return 0 - self


def is_computable(extent: object) -> bool:
    return not isinstance(extent, Dynamic) or extent.is_bound


def require_computable(extents: Iterable[int]) -> None:
    require(
        all(map(is_computable, extents)),
        "dynamic() marks an extent of an input; read it back with shape(x)",
    )


def _formula(extent: object) -> object:
    return extent.formula if isinstance(extent, Dynamic) else extent


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


def _recorded(name: str, reflected: bool) -> Callable[[Dynamic, object], Any]:
    def method(self: Dynamic, other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        if name in _NEUTRAL and is_always(right, _NEUTRAL[name]):
            return left
        if name in ("add", "mul") and is_always(left, _NEUTRAL[name]):
            return right
        if (name == "mul" and is_always(other, 0)) or (name == "sub" and is_same(left, right)):
            return 0
        return Dynamic(getattr(operator, name)(int(left), int(right)), (name, left, right))

    return method


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    setattr(Dynamic, f"__{_name}__", _recorded(_name, reflected=False))
    setattr(Dynamic, f"__r{_name}__", _recorded(_name, reflected=True))


def is_dynamic(extent: int) -> bool:
    return isinstance(extent, Dynamic)


def is_always(extent: int, value: int) -> bool:
    """Whether the extent has this value at every size that the module may run at."""
    return extent == value and not is_dynamic(extent)


def is_same(a: int, b: int) -> bool:
    """Whether two extents are known to be equal at every size, and not only at this one."""
    return _formula(a) == _formula(b)


def is_same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(is_same, a, b))


def larger(a: int, b: int) -> int:
    """`max` that keeps a dynamic extent dynamic."""
    return _chosen(max, a, b)


def smaller(a: int, b: int) -> int:
    return _chosen(min, a, b)


def _chosen(pick: Callable[[int, int], int], a: int, b: int) -> int:
    if is_same(a, b) or not (is_dynamic(a) or is_dynamic(b)):
        return pick(a, b)
    return Dynamic(pick(a, b), (pick.__name__, a, b))


def factors(extents: Iterable[int]) -> tuple[int, list[Dynamic]]:
    """A product as its static part and its dynamic factors, in one order however it is written."""
    static, dynamic, pending = 1, list[Dynamic](), list(extents)
    while pending:
        extent = pending.pop()
        if not isinstance(extent, Dynamic):
            static *= extent
        elif extent.origin[:1] == ("mul",) and len(dynamic) + len(pending) < 64:
            pending += extent.origin[1:]
        else:
            dynamic.append(extent)
    return static, sorted(dynamic, key=lambda extent: extent.formula)


def quotient(above: Iterable[int], below: Iterable[int]) -> int:
    """One product over another that divides it. Dynamic factors cancel where they can."""
    (top, kept), (bottom, divisors) = factors(above), factors(below)
    left = []
    for divisor in divisors:
        match = next((n for n, factor in enumerate(kept) if is_same(factor, divisor)), None)
        if match is None:
            left.append(divisor)
        else:
            del kept[match]
    common = math.gcd(top, bottom)
    return math.prod([top // common, *kept]) // math.prod([bottom // common, *left])


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """By NumPy's rule. Raises RuleError."""
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis]
        sized = [n for n in extents if n != 1] or [n for n in extents if not is_always(n, 1)] or [1]
        if any(extent != sized[0] for extent in sized):
            listed = " and ".join(str([int(n) for n in shape]) for shape in shapes)
            raise RuleError(f"shapes must broadcast, got {listed}")
        result.append(sized[0])
    return tuple(result)
