"""Affine maps: their text, their values, and the strided views that the linear ones are."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from opspec.mlir.parsing import split_list
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import RuleError

# A number, ("variable", position), or (operator, left, right).
Expression = int | tuple[Any, ...]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "ceildiv": lambda a, b: -(-a // b),
}


@dataclass(frozen=True)
class AffineMap:
    variables: int  # dimensions, then symbols
    results: tuple[Expression, ...]

    def __call__(self, at: Sequence[Any]) -> list[Any]:
        return [_evaluate(each, at) for each in self.results]

    @cached_property
    def plain(self) -> list[int | None]:
        """For each result that is a variable alone, its position."""
        return [
            each[1] if isinstance(each, tuple) and each[0] == "variable" else None
            for each in self.results
        ]

    @cached_property
    def linear(self) -> tuple[Array, Array] | None:
        """Each result's constant, and its factor for each variable."""
        if not all(map(_is_linear, self.results)):
            return None
        starts = np.array(self([0] * self.variables), np.int64)
        units = [self(unit) for unit in np.eye(self.variables, dtype=np.int64).tolist()]
        return starts, (np.array(units, np.int64).reshape(self.variables, starts.size) - starts).T

    def view(self, shape: Sequence[int], loops: Sequence[int]) -> Callable[[Array], Array] | None:
        """Reads an array of this shape at each point of the loops, if that takes no copy.

        A loop that the map does not use gets an extent of 1.
        """
        if self.linear is None:
            return None
        starts, factors = self.linear
        reach = factors * (np.array(loops, np.int64) - 1)
        low, high = starts + np.minimum(reach, 0).sum(1), starts + np.maximum(reach, 0).sum(1)
        if (low < 0).any() or (high >= shape).any():
            return None
        extents = np.where(factors.any(0), loops, 1).astype(int).tolist()

        first: Any = (*(slice(start, None) for start in starts), ...)

        def read(array: Array) -> Array:
            corner = array[first]
            strides = (np.array(array.strides, np.int64) @ factors).tolist()
            return np.lib.stride_tricks.as_strided(corner, extents, strides, writeable=False)

        return read


def make_variable(position: int) -> Expression:
    return "variable", position


def make_projection(variables: int, kept: Sequence[int]) -> AffineMap:
    return AffineMap(variables, tuple(map(make_variable, kept)))


@lru_cache(4096)
def parse_map(text: str) -> AffineMap:
    found = re.fullmatch(r"affine_map<(.*?) -> (.*)>", text)
    if not found:
        raise RuleError(f"the evaluator cannot read the map {text[:60]}")
    names = re.findall(r"\w+", found[1])
    results = (
        _parse_sum(re.findall(r"\w+|\S", each)[::-1], names) for each in split_list(found[2])
    )
    return AffineMap(len(names), tuple(results))


def parse_maps(text: str) -> list[AffineMap]:
    return [parse_map(each) for each in split_list(text)]


def _parse_sum(words: list[str], names: list[str]) -> Expression:
    """`words` are in reverse, and are used up."""
    total = _parse_product(words, names)
    while words and words[-1] in "+-":
        total = words.pop(), total, _parse_product(words, names)
    return total


def _parse_product(words: list[str], names: list[str]) -> Expression:
    total = _parse_atom(words, names)
    while words and words[-1] in ("*", "floordiv", "ceildiv", "mod"):
        total = words.pop(), total, _parse_atom(words, names)
    return total


def _parse_atom(words: list[str], names: list[str]) -> Expression:
    word = words.pop()
    if word == "-":
        return "*", _parse_atom(words, names), -1
    if word == "(":
        inner = _parse_sum(words, names)
        words.pop()
        return inner
    return int(word) if word.isdigit() else make_variable(names.index(word))


def _evaluate(expression: Expression, at: Sequence[Any]) -> Any:
    if isinstance(expression, int):
        return expression
    if expression[0] == "variable":
        return at[expression[1]]
    return _OPERATORS[expression[0]](_evaluate(expression[1], at), _evaluate(expression[2], at))


def _is_linear(expression: Expression) -> bool:
    if isinstance(expression, int) or expression[0] == "variable":
        return True
    return expression[0] in "+-*" and all(map(_is_linear, expression[1:]))
