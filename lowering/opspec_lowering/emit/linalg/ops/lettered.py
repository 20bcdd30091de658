"""Tensors whose axes go by letters, and their way into and out of blocked layouts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import Value
from opspec_lowering.emit.linalg.ops.sliding import relay
from opspec_lowering.graph.layouts import Storage


@dataclass(frozen=True)
class Lettered:
    tensor: Value
    letters: str

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.letters, self.tensor.shape, strict=True))

    def rename(self, old: str, new: str) -> "Lettered":
        return Lettered(self.tensor, self.letters.translate(str.maketrans(old, new)))

    def reorder(self, letters: str) -> "Lettered":
        """The axes in this order. Letters that the tensor lacks are passed over."""
        own = "".join(letter for letter in letters if letter in self.letters)
        return Lettered(relay(self.tensor, self.letters, own), own)

    def split(self, letter: str, parts: str, extents: Sequence[int]) -> "Lettered":
        """One axis as several, outermost first, filled up with zeros."""
        at, shape = self.letters.index(letter), list(self.tensor.shape)
        missing = int(math.prod(extents)) - int(shape[at])
        sides = [(0, missing if axis == at else 0) for axis in range(len(shape))]
        shape[at : at + 1] = extents
        whole = builder.reshape(builder.pad(self.tensor, sides, 0), shape)
        return Lettered(whole, self.letters.replace(letter, parts))

    def join(self, parts: str, letter: str, count: int | None = None) -> "Lettered":
        """Several axes as one, in the place of the first, cut to `count` elements."""
        others = str.maketrans({part: parts if part == parts[0] else "" for part in parts})
        together = self.reorder(self.letters.translate(others))
        at, shape = together.letters.index(parts), list(together.tensor.shape)
        shape[at : at + len(parts)] = [math.prod(shape[at : at + len(parts)])]
        whole = builder.reshape(together.tensor, shape)
        if count is not None and count != shape[at]:
            whole = builder.extract_slice(
                whole, [0] * len(shape), [*shape[:at], count, *shape[at + 1 :]]
            )
        return Lettered(whole, together.letters.replace(parts, letter))


def _inner_letters(storage: Storage, letter: str | None = None) -> str:
    blocks = enumerate(storage.blocks)
    return "".join(str(at) for at, (each, _) in blocks if letter in (each, None))


def unpack(x: Value, storage: Storage, shape: Sequence[int]) -> Lettered:
    """x without its blocks or their padding. `shape` is its own, in N, C, spatial order."""
    plain = Lettered(x, storage.order + _inner_letters(storage))
    for letter, count in zip("NC", shape, strict=False):
        if inner := _inner_letters(storage, letter):
            plain = plain.join(letter + inner, letter, count)
    return plain


def pack(x: Lettered, storage: Storage) -> Value:
    """x as it is stored, with zeros for the padding of its blocks."""
    for letter in "NC":
        if inner := _inner_letters(storage, letter):
            outer = (x.extents[letter] - 1) // storage.block(letter) + 1
            sizes = [size for each, size in storage.blocks if each == letter]
            x = x.split(letter, letter + inner, [outer, *sizes])
    return x.reorder(storage.order + _inner_letters(storage)).tensor
