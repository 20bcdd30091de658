"""Which of a sweep's points a level takes."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from opspec.errors import SpecError
from opspec.frontends.yaml.sweep import Formula, Grid, Point
from opspec.language.document import Entry
from opspec.language.expressions import Expression, parse
from opspec.program import limits
from opspec_lowering.graph import Location
from opspec_lowering.graph.errors import RuleError, require, suggestion

_PICK = re.compile(r"(all|pairwise)|(first|random)\s*\(\s*([1-9][0-9]{0,9})\s*\)")
_SAMPLE = 4000
_TOO_MANY = "pick fewer with first(n), pairwise or random(n), or narrow the sweep"


@dataclass(frozen=True)
class Level:
    """An entry of `levels`: how to pick among the points that meet its conditions."""

    location: Location
    pick: str = "all"
    count: int = 0
    where: tuple[Expression, ...] = ()


def read_level(entry: Entry) -> Level:
    where = tuple(map(parse, entry.several("where")))
    written = entry.value.get("pick")
    if written is None or written.value is None:
        return Level(entry.location, where=where)
    match = _PICK.fullmatch(written.text.strip().lower())
    if not match:
        hint = suggestion(written.text, ["all", "first(n)", "pairwise", "random(n)"])
        raise written.error(
            f"pick must be all, first(n), pairwise or random(n), got '{written.text}'{hint}"
        )
    return Level(written.location, match[1] or match[2], int(match[3] or 0), where)


class Region:
    """The points of a grid that meet some conditions."""

    def __init__(self, grid: Grid, where: Sequence[Expression], first: int | None = None) -> None:
        self.grid = grid
        self.conditions = [grid.make_formula(expression) for expression in where]
        self.sizes = [len(axis.rows[:first]) for axis in grid.axes]
        self._walked = 0

    def contains(self, point: Point) -> bool:
        return all(self.grid.holds(condition, point) for condition in self.conditions)

    def count_points(self) -> tuple[int, bool]:
        """How many points there are, and whether that is exact or from a sample."""
        axes = sorted({axis for condition in self.conditions for axis in condition.axes})
        ranges = [range(self.sizes[axis]) for axis in axes]
        exact = math.prod(map(len, ranges)) <= _SAMPLE
        draw = random.Random(0).choice
        sample = ([draw(each) for each in ranges] for _ in range(_SAMPLE))
        rows = list(itertools.product(*ranges) if exact else sample)
        inside = sum(self.contains(dict(zip(axes, row, strict=True))) for row in rows)
        return math.prod(self.sizes) * inside // len(rows), exact

    def extend_point(
        self, start: Point, order: Sequence[int], rows: Callable[[int, Point], Sequence[int]]
    ) -> Iterator[Point]:
        """The points that extend `start`. A condition is tried as soon as it can be."""
        depth_of = {axis: depth for depth, axis in enumerate(order, 1)}
        due: list[list[Formula]] = [[] for _ in range(len(order) + 1)]
        for condition in self.conditions:
            due[max((depth_of.get(axis, 0) for axis in condition.axes), default=0)].append(
                condition
            )

        def extend(point: dict[int, int], depth: int) -> Iterator[Point]:
            self._walked += 1
            require(self._walked <= limits.POINTS_WALKED, f"the search is too long; {_TOO_MANY}")
            if not all(self.grid.holds(condition, point) for condition in due[depth]):
                return
            if depth == len(order):
                yield point
                return
            for row in rows(order[depth], point):
                yield from extend({**point, order[depth]: row}, depth + 1)

        return extend(dict(start), 0)

    def list_all(self) -> Iterator[Point]:
        return self.extend_point(
            {}, range(len(self.sizes)), lambda axis, _: range(self.sizes[axis])
        )

    def list_pairwise(self) -> list[Point]:
        """Points that hold each pair of values that any point holds. Greedy, so not the fewest."""
        axes = sorted(range(len(self.sizes)), key=lambda axis: -self.sizes[axis])
        if len(axes) < 3:
            return list(self.list_all())
        covered: set[tuple[int, int, int, int]] = set()
        points = []

        def best_first(axis: int, point: Point) -> list[int]:
            def repeats(row: int) -> int:
                return sum((axis, row, *other) in covered for other in point.items())

            return sorted(range(self.sizes[axis]), key=repeats)

        for a, b in itertools.combinations(axes, 2):
            # Constrained axes first, so that a dead end is not retried for each free value.
            by_need = sorted(self.conditions, key=lambda each: len(set(each.axes) - {a, b}))
            order = dict.fromkeys([*(axis for each in by_need for axis in each.axes), *axes])
            rest = [axis for axis in order if axis not in (a, b)]
            for i, j in itertools.product(range(self.sizes[a]), range(self.sizes[b])):
                if (a, i, b, j) in covered:
                    continue
                if point := next(self.extend_point({a: i, b: j}, rest, best_first), None):
                    points.append(point)
                    covered.update((*x, *y) for x, y in itertools.permutations(point.items(), 2))
        return sorted(points, key=lambda point: sorted(point.items()))

    def find_point(self, position: int) -> Point:
        point = {}
        for axis in reversed(range(len(self.sizes))):
            position, point[axis] = divmod(position, self.sizes[axis])
        return point


def pick_points(
    grids: Sequence[Grid], where: Sequence[Expression], level: Level, seed: int
) -> list[tuple[Grid, Point]]:
    first = level.count if level.pick == "first" else None
    regions = [Region(grid, [*where, *level.where], first) for grid in grids]
    try:
        _refuse_too_many(regions, level)
        if level.pick == "random":
            return _draw_points(regions, level.count, seed)
        walk = Region.list_pairwise if level.pick == "pairwise" else Region.list_all
        return [(region.grid, point) for region in regions for point in walk(region)]
    except RuleError as error:
        raise SpecError(level.location, str(error)) from None


def _refuse_too_many(regions: Sequence[Region], level: Level) -> None:
    points = sum(math.prod(region.sizes) for region in regions)
    if points <= limits.CASES:
        return
    if level.pick == "random":
        cases = level.count
    elif level.pick == "pairwise":
        cases = sum(math.prod(sorted(region.sizes)[-2:]) for region in regions)
    else:
        cases = sum(region.count_points()[0] for region in regions)
        require(
            points <= limits.POINTS_WALKED,
            f"{points:,} points are over the limit of {limits.POINTS_WALKED:,}; {_TOO_MANY}",
        )
    require(
        cases <= limits.CASES,
        f"about {cases:,} cases are over the limit of {limits.CASES:,} a run; {_TOO_MANY}",
    )


def _draw_points(regions: Sequence[Region], count: int, seed: int) -> list[tuple[Grid, Point]]:
    ends = list(itertools.accumulate(region.grid.size for region in regions))
    found: dict[int, tuple[Grid, Point]] = {}
    misses = 0
    for position in _shuffle_range(ends[-1], random.Random(seed)):
        region, end = next(pair for pair in zip(regions, ends, strict=True) if position < pair[1])
        point = region.find_point(position - end + region.grid.size)
        misses += 1
        if region.contains(point):
            found[position], misses = (region.grid, point), 0
        if len(found) == count:
            break
        require(
            misses < limits.RANDOM_DRAWS,
            f"none of {misses:,} random points in a row meets `where`; narrow the sweep instead",
        )
    return [found[position] for position in sorted(found)]


def _shuffle_range(total: int, source: random.Random) -> Iterator[int]:
    """A Fisher-Yates shuffle of range(total) that stores only what it has moved."""
    moved: dict[int, int] = {}
    for done in range(total):
        chosen = source.randrange(done, total)
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.pop(done, done)
