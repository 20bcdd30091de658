"""Layouts whose channels may be stored in blocks, such as NCHW8c."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from opspec_lowering.graph import Shape
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.windows import channels_first, layout_for, reordered


def _blocks(layout: str | None) -> tuple[tuple[str, int], ...]:
    found = re.findall(r"(\d+)([nc])", layout or "")
    return tuple((letter.upper(), int(size)) for size, letter in found)


def spatial_axes(rank: int, layout: str | None, name: str = "layout") -> int:
    """How many spatial axes a stored tensor of this rank has."""
    if layout:
        count = sum(map(str.isalpha, layout))
        require(count == rank, f"{name} {layout} has {count} axes, the tensor has {rank}")
    return rank - 2 - len(_blocks(layout))


@dataclass(frozen=True)
class Storage:
    order: str
    # The innermost axes, outermost first: the letter that each is a part of, and its extent.
    blocks: tuple[tuple[str, int], ...] = ()

    @classmethod
    def named(cls, layout: str | None, spatial: int, name: str = "layout") -> "Storage":
        outer = layout and re.split(r"\d", layout)[0]
        if outer and outer != layout:
            require(
                len(outer) == spatial + 2,
                f"{name} {layout} has {len(outer) - 2} spatial axes, the tensor has {spatial}",
            )
        return cls(layout_for(spatial + 2, outer, name), _blocks(layout))

    def __str__(self) -> str:
        return self.order + "".join(f"{size}{letter.lower()}" for letter, size in self.blocks)

    @property
    def standard(self) -> str:
        return channels_first(self.order)

    @property
    def rank(self) -> int:
        return len(self.order) + len(self.blocks)

    def block(self, letter: str) -> int:
        return math.prod(size for each, size in self.blocks if each == letter)

    def stored(self, shape: Sequence[int]) -> Shape:
        """From a shape in N, C, spatial order."""
        pairs = zip(reordered(shape, self.standard, self.order), self.order, strict=True)
        outer = [(n - 1) // size + 1 if (size := self.block(a)) > 1 else n for n, a in pairs]
        return (*outer, *(size for _, size in self.blocks))

    def room(self, stored: Sequence[int], name: str) -> list[int]:
        """A stored shape in N, C, spatial order, with the padding of its blocks."""
        inner = [size for _, size in self.blocks]
        require(
            len(stored) == self.rank and list(stored[len(self.order) :]) == inner,
            f"{name} in {self} must have rank {self.rank}"
            + (f" and end in {inner}" if inner else "")
            + f", got {[int(n) for n in stored]}",
        )
        pairs = zip(reordered(stored, self.order, self.standard), self.standard, strict=True)
        return [n * size if (size := self.block(a)) > 1 else n for n, a in pairs]
