"""A sweep's points and the conditions on them. Nothing here walks the whole grid."""

import ast
import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opspec.errors import SpecError
from opspec.language.document import Entry
from opspec.language.evaluation import Evaluator
from opspec.language.expressions import Expression, parse, parse_names
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.dtypes import dtype_named
from opspec_lowering.ops import OPS

# Axis number -> row number. A point has every axis of its grid.
Point = Mapping[int, int]
_REMEMBERED = 50_000


@dataclass(frozen=True)
class SweepAxis:
    """One variable, or several tied together, and their rows of values."""

    names: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """A `let` or a condition in one grid, with the axes and lets that it reads, and a cache."""

    name: str
    expression: Expression
    axes: tuple[int, ...]
    lets: tuple["Formula", ...]
    known: dict[tuple[int, ...], Any] = field(default_factory=dict)


class Grid:
    """The product of a sweep's axes, with the `let` variables that are computed at each point."""

    def __init__(
        self, axes: Sequence[SweepAxis], lets: Mapping[str, Expression], words: frozenset[str]
    ):
        self.axes = axes
        self.words = words
        self._axis_of = {name: n for n, axis in enumerate(axes) for name in axis.names}
        self._lets: dict[str, Formula] = {}
        for name, expression in lets.items():
            self._lets[name] = self.make_formula(expression, name)

    @property
    def size(self) -> int:
        return self.count_points(range(len(self.axes)))

    @property
    def names(self) -> list[str]:
        return [*self._axis_of, *self._lets]

    def list_values(self, name: str, most: int) -> list[Any] | None:
        """All that a variable takes, or None if that would mean trying more than `most` points."""
        let = self._lets.get(name)
        axes = let.axes if let else (self._axis_of[name],)
        if let and self.count_points(axes) > most:
            return None
        values = []
        for rows in itertools.product(*(range(len(self.axes[axis].rows)) for axis in axes)):
            with contextlib.suppress(SpecError):  # at a point that `where` rules out
                point = dict(zip(axes, rows, strict=True))
                values.append(self._evaluate_lets(point, [*let.lets, let] if let else ())[0][name])
        return values

    def count_points(self, axes: Iterable[int]) -> int:
        return math.prod(len(self.axes[axis].rows) for axis in axes)

    def make_formula(self, expression: Expression, name: str = "") -> Formula:
        direct = [self._lets[word] for word in expression.names if word in self._lets]
        needed = {*direct, *(inner for let in direct for inner in let.lets)}
        axes = {self._axis_of[word] for word in expression.names if word in self._axis_of}
        axes.update(axis for let in direct for axis in let.axes)
        lets = tuple(let for let in self._lets.values() if let in needed) if needed else ()
        return Formula(name, expression, tuple(sorted(axes)), lets)

    def read_swept(self, point: Point) -> dict[str, Any]:
        return {
            name: value
            for number in sorted(point)
            for name, value in zip(
                self.axes[number].names, self.axes[number].rows[point[number]], strict=True
            )
        }

    def compute_variables(self, point: Point) -> dict[str, Any]:
        return self._evaluate_lets(point, self._lets.values())[0]

    def holds(self, condition: Formula, point: Point) -> bool:
        """`point` needs only the axes that the condition depends on."""
        key = tuple(point[axis] for axis in condition.axes)
        if key in condition.known:
            return bool(condition.known[key])
        _, evaluator = self._evaluate_lets(point, condition.lets)
        try:
            result = evaluator.holds(condition.expression)
        except SpecError as error:
            raise self._add_point_to_error(error, condition, point) from None
        if len(condition.known) < _REMEMBERED:
            condition.known[key] = result
        return result

    def _evaluate_lets(
        self, point: Point, lets: Iterable[Formula]
    ) -> tuple[dict[str, Any], Evaluator]:
        names = self.read_swept(point)
        evaluator = Evaluator(names, self.words)
        for let in lets:
            key = tuple(point[axis] for axis in let.axes)
            if key in let.known:
                names[let.name] = let.known[key]
                continue
            try:
                value = names[let.name] = evaluator.evaluate(let.expression)
            except SpecError as error:
                raise self._add_point_to_error(error, let, point) from None
            if len(let.known) < _REMEMBERED and (not isinstance(value, tuple) or len(value) < 16):
                let.known[key] = value
        return names, evaluator

    def _add_point_to_error(self, error: SpecError, formula: Formula, point: Point) -> SpecError:
        values = self.read_swept({axis: point[axis] for axis in formula.axes})
        listed = ", ".join(f"{name}={shown(value)}" for name, value in values.items())
        return SpecError(error.location, error.message + (f" (with {listed})" if listed else ""))


def read_grids(root: Entry) -> list[Grid]:
    """A spec without a sweep has one grid of one point."""
    grids = [_read_axes(entry) for entry in root.several("sweep")] or [[]]
    swept = {name for axes in grids for axis in axes for name in axis.names}
    lets: dict[str, Expression] = {}
    entries = root.mapping("let")
    for key, entry in entries.items():
        (name, *more) = parse_names(key, entry)
        if more or name in swept:
            raise entry.key_error(f"'{key}' must be one name that the sweep does not have")
        lets[name] = expression = parse(entry)
        called = {n.func for n in ast.walk(expression.tree) if isinstance(n, ast.Call)}
        for node in ast.walk(expression.tree):
            ahead = isinstance(node, ast.Name) and (node.id == name or node.id not in lets)
            if ahead and isinstance(node, ast.Name) and node.id in entries and node not in called:
                raise SpecError(expression.at(node), explain_early_use(node.id, entries[node.id]))
    rows = (row for axes in grids for axis in axes for row in axis.rows)
    words = {word for row in rows for word in _find_words(row)}
    words |= {
        word for expression in lets.values() for word in expression.names & _list_choice_words()
    }
    return [Grid(axes, lets, frozenset(words)) for axes in grids]


def explain_early_use(name: str, entry: Entry) -> str:
    line = (entry.key or entry.location).line
    return (
        f"'{name}' is used before it is defined, on line {line}; entries go in order, with no cycle"
    )


def _list_choice_words() -> set[str]:
    """A `let` may hold any attribute's word, since it cannot know where it will be used."""
    kinds = (parameter.kind for op in OPS.values() for parameter in op.parameters.values())
    return {word for kind in kinds if kind for word in kind.choices}


def _read_axes(grid: Entry) -> list[SweepAxis]:
    axes: list[SweepAxis] = []
    seen: set[str] = set()
    for key, entry in grid.value.items():
        names = parse_names(key, entry)
        for name in names:
            if name in seen:
                raise entry.key_error(f"'{name}' is swept twice in one grid")
            seen.add(name)
        if not entry.value:
            raise entry.error(f"'{key}' needs at least one value")
        rows = {}
        for item in entry.value:
            row = _read_value(item) if len(names) > 1 else (_read_value(item),)
            if not isinstance(row, tuple) or len(row) != len(names):
                raise item.error(f"a row of '{key}' needs {len(names)} values, got {shown(row)}")
            rows[repr(row)] = row
        axes.append(SweepAxis(names, tuple(rows.values())))
    return axes


def _read_value(entry: Entry) -> Any:
    if isinstance(entry.value, list):
        return tuple(map(_read_value, entry.value))
    if isinstance(entry.value, dict):
        raise entry.error("a sweep's value is a number, a word or a list, got a mapping")
    if isinstance(entry.value, str):
        return dtype_named(entry.value) or entry.value
    return entry.value


def _find_words(value: Any) -> Iterable[str]:
    if isinstance(value, tuple):
        return [word for item in value for word in _find_words(item)]
    return [value] if isinstance(value, str) else []
