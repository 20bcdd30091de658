"""Other sizes for a function's `?` extents: each unlike the others, unless an op ties them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opspec.errors import SpecError
from opspec.mlir.inputs import Sources, fit_sources
from opspec.mlir.machine import Explorer
from opspec.program.data import Source
from opspec_lowering.graph import Shape, TensorType

Axis = tuple[str, int]  # an input's name, and one of its axes
Sizes = Mapping[Axis, int]

# Primes, so that no tile divides them: under a vector's width, and over one or two tiles.
_SMALL = (7, 5, 11, 3, 13, 2, 17, 19, 23, 29, 31)
_LARGE = (37, 67, 19, 23, 29, 17, 31, 41, 43, 47, 53)
_MOST_TRIES = 128
# The inputs may grow to this many elements, or by this factor if that is more.
_ELEMENTS, _GROWTH = 1 << 20, 8


class ExtentSearch:
    def __init__(
        self,
        explorer: Explorer,
        types: Mapping[str, TensorType],
        axes: Sequence[Axis],
        seed: int,
    ) -> None:
        """The function runs with inputs of these types, in which `axes` are dynamic."""
        self._explorer, self._types, self._seed = explorer, types, seed
        self._given: Sizes = {(name, axis): int(types[name].shape[axis]) for name, axis in axes}
        self._room = max(_ELEMENTS, _GROWTH * sum(each.size for each in types.values()))
        self._tried: dict[tuple[int, ...], tuple[Sources, list[Shape]] | None] = {}

    def resize(self) -> Iterator[tuple[Sources, list[Shape]]]:
        """Inputs that are smaller than the given ones, then larger, with the results' shapes."""
        groups, seen = self._find_groups(), [self._given]
        for wanted in (_SMALL, _LARGE):
            sizes = self._given
            for group in groups:
                sizes = next(
                    (s for s in self._list_choices(sizes, group, wanted) if self._run(s)), sizes
                )
            if sizes not in seen and (found := self._run(sizes)):
                seen.append(sizes)
                yield found

    def _find_groups(self) -> list[Sequence[Axis]]:
        """The smallest sets of axes that can grow together, by trying them."""
        axes, groups = list(self._given), list[Sequence[Axis]]()
        alike = [[each for each in axes if each[1] == n] for n in sorted({n for _, n in axes})]
        few = [itertools.combinations(axes, n) for n in (1, 2, 3) if n == 1 or len(axes) <= 8]
        for group in itertools.chain(*few, alike, [axes]):
            left = set(axes).difference(*groups)
            if len(self._tried) > _MOST_TRIES or left.isdisjoint(group):
                continue
            # Doubling keeps an extent a multiple of whatever it was one of.
            step = min(self._given[axis] for axis in group)
            is_minimal = not any(set(found) <= set(group) for found in groups)
            if is_minimal and self._run(_grow_axes(self._given, group, step)):
                groups.append(group)
        if (
            rest := [each for each in axes if not any(each in group for group in groups)]
        ) and groups:
            groups.append(rest)
        return groups

    def _list_choices(
        self, sizes: Sizes, group: Sequence[Axis], wanted: Sequence[int]
    ) -> list[Sizes]:
        """Two odd sizes that no other axis has, and then multiples of the present one."""
        least = min(sizes[axis] for axis in group)
        taken = {*sizes.values(), *(n for each in self._types.values() for n in each.shape)}
        odd = [n for n in wanted if n not in taken][:2]
        first = 2 if wanted is _SMALL else 5
        multiples = [n for n in range(first * least, 16 * least, least or 1) if n not in taken][:2]
        return [_grow_axes(sizes, group, n - least) for n in odd + multiples]

    def _run(self, sizes: Sizes) -> tuple[Sources, list[Shape]] | None:
        """None unless the function is defined for these sizes."""
        if (key := tuple(sizes.values())) not in self._tried:
            self._tried[key] = None
            sources = {
                name: Source("default", replace(type_, shape=_resize_shape(name, type_, sizes)))
                for name, type_ in self._types.items()
            }
            if sum(each.type.size for each in sources.values()) > self._room:
                return None
            try:
                sources, results, trace = fit_sources(self._explorer, sources, self._seed)
            except SpecError:
                return None
            if not trace.undefined:
                self._tried[key] = sources, [y.shape for y in results]
        return self._tried[key]


def _grow_axes(sizes: Sizes, group: Sequence[Axis], step: int) -> Sizes:
    return {axis: size + step * (axis in group) for axis, size in sizes.items()}


def _resize_shape(name: str, type_: TensorType, sizes: Sizes) -> Shape:
    return tuple(sizes.get((name, axis), extent) for axis, extent in enumerate(type_.shape))
