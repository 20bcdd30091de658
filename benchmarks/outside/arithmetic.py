"""How a NumPy kernel adds, multiplies and rounds: in one of the right ways, or with one mistake."""

from dataclasses import dataclass, replace

import numpy as np
from tensors import DTYPES, Array

TILE = 32
ORDERS = ("sequential", "pairwise", "tiled", "split-K")

LAST_TERM = "dropped last term"
LAST_TILE = "dropped last tile"
ACCUMULATOR = "narrow accumulator"
PARTIAL = "narrow split-K partial"
TRUNCATION = "truncation for rounding"
SHORT_INDEX = "16-bit index"
OPERANDS = "narrow operands"


def if_narrow(dtype: str, *mistakes: str) -> tuple[str, ...]:
    """Mistakes that change nothing where the dtype is the accumulator's."""
    return () if dtype == "f32" else mistakes


def sum_mistakes(dtype: str, terms: int) -> tuple[str, ...]:
    """Those that can matter in a sum of so many terms."""
    return (
        LAST_TERM,
        *if_narrow(dtype, ACCUMULATOR, TRUNCATION),
        *((LAST_TILE, *if_narrow(dtype, PARTIAL)) if terms > 2 * TILE else ()),
        *((SHORT_INDEX,) if terms > 2**16 else ()),
    )


def running(x: Array) -> Array:
    """The sum along the last axis, a term at a time, in x's own dtype."""
    return np.add.accumulate(x, axis=-1, dtype=x.dtype)[..., -1]


def tiles(x: Array, width: int) -> Array:
    """The last axis as rows of this width, filled up with zeros."""
    filled = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % width)])
    return filled.reshape(*x.shape[:-1], -1, width)


@dataclass(frozen=True)
class Arithmetic:
    """Computes in f32 and stores in `dtype`. With no dtype it is float64 throughout."""

    dtype: str | None
    way: str = "plain"

    @property
    def wide(self) -> type:
        return np.float32 if self.dtype else np.float64

    def doing(self, way: str) -> "Arithmetic":
        return replace(self, way=way)

    def narrow(self, x: Array) -> Array:
        return x.astype(DTYPES[self.dtype]).astype(np.float32) if self.dtype else x

    def store(self, x: Array) -> Array:
        if not self.dtype or x.dtype.kind in "iub":
            return x
        stored = x.astype(DTYPES[self.dtype])
        if self.way == TRUNCATION:
            too_large = np.abs(stored.astype(np.float32)) > np.abs(x)
            return (stored.view(np.uint16) - too_large).view(stored.dtype)
        return stored

    def terms(self, x: Array) -> Array:
        """What a loop over the last axis reads."""
        count = x.shape[-1]
        if self.way == LAST_TERM:
            return x[..., :-1]
        if self.way == LAST_TILE:
            return x[..., : (count - 1) // TILE * TILE]
        if self.way == SHORT_INDEX:
            return x[..., np.arange(count).astype(np.uint16)]
        return x

    def sum(self, x: Array) -> Array:
        """Along the last axis, which stays with an extent of 1."""
        x = np.ascontiguousarray(self.terms(x))
        if self.way == "sequential":
            total = running(x)
        elif self.way == "tiled":
            total = running(tiles(x, TILE).sum(-1))
        elif self.way == "split-K":
            total = sum(running(part) for part in np.array_split(x, 4, axis=-1))
        elif self.way == PARTIAL:
            total = sum(self.narrow(part.sum(-1)) for part in np.array_split(x, 4, axis=-1))
        elif self.way == ACCUMULATOR:
            # Each of a warp's lanes has its own; a short sum has one thread.
            lanes = tiles(x, TILE if x.shape[-1] > 4 * TILE else 1).swapaxes(-1, -2)
            total = running(lanes.astype(DTYPES[self.dtype])).astype(np.float32).sum(-1)
        else:
            total = x.sum(-1)
        return total[..., None]

    def dot(self, a: Array, b: Array) -> Array:
        a, b = self.terms(a), self.terms(b.swapaxes(-1, -2)).swapaxes(-1, -2)
        depth = a.shape[-1]
        if self.way == OPERANDS:
            return Arithmetic("f16").narrow(a) @ Arithmetic("f16").narrow(b)
        quarter = -(-depth // 4)
        steps = {"sequential": 1, "tiled": TILE, "pairwise": TILE, "split-K": quarter}
        step = (steps | {PARTIAL: quarter, ACCUMULATOR: 16 if depth > 16 else 1}).get(self.way)
        if step is None:
            return a @ b
        parts = (a[..., i : i + step] @ b[..., i : i + step, :] for i in range(0, depth, step))
        if self.way == "pairwise":
            return np.stack(list(parts), axis=-1).sum(-1)
        total = np.float32(0)
        for part in parts:
            total = total + (self.narrow(part) if self.way == PARTIAL else part)
            total = self.narrow(total) if self.way == ACCUMULATOR else total
        return total
