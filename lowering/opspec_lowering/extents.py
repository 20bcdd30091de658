"""Extents that the compiler must not know.

A `Dynamic` is an int, so shape rules check it and compute with it as with any other. It also
remembers how it came from the function's arguments, so that the builder can compute it at run
time. A rule that branches on its value stays right: it only gives that size a module of its own.
"""

import operator
from collections.abc import Callable
from typing import Any


class Dynamic(int):
    # ("dim", input name, axis), (operator name, left, right), or () until bound to an input.
    origin: tuple[Any, ...]

    def __new__(cls, value: int, origin: tuple[Any, ...] = ()) -> "Dynamic":
        extent = super().__new__(cls, value)
        extent.origin = origin
        return extent

    def __neg__(self) -> int:
        return 0 - self


def _recorded(name: str, reflected: bool) -> Callable[[Dynamic, object], Any]:
    def method(self: Dynamic, other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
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


def larger(a: int, b: int) -> int:
    """`max` that keeps a dynamic extent dynamic."""
    return Dynamic(max(a, b), ("max", a, b)) if is_dynamic(a) or is_dynamic(b) else max(a, b)


def smaller(a: int, b: int) -> int:
    return Dynamic(min(a, b), ("min", a, b)) if is_dynamic(a) or is_dynamic(b) else min(a, b)
