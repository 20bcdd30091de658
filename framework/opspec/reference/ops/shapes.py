"""Ops that rearrange elements."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.ops.conversion import convert
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec.reference.sources import count_sharers
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import I32


@reference
def transpose(x: Bounded, perm: Shape | None) -> Bounded:
    return move_elements(lambda a: a.transpose(perm), x)


@reference
def reshape(x: Bounded, shape: Shape) -> Bounded:
    return move_elements(lambda a: a.reshape(shape), x)


@reference
def broadcast(x: Bounded, shape: Shape) -> Bounded:
    return move_elements(lambda a: np.broadcast_to(a, shape), x, repeats=True)


@reference
def unsqueeze(x: Bounded, axes: Shape) -> Bounded:
    return move_elements(lambda a: np.expand_dims(a, axes), x)


@reference
def squeeze(x: Bounded, axes: Shape | None) -> Bounded:
    return move_elements(lambda a: a.squeeze(axes), x)


@reference
def flatten(x: Bounded, axis: int) -> Bounded:
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@reference
def flip(x: Bounded, axes: Shape | None) -> Bounded:
    return move_elements(lambda a: np.flip(a, axes), x)


@reference
def tile(x: Bounded, reps: Shape) -> Bounded:
    return move_elements(lambda a: np.tile(a, reps), x, repeats=math.prod(reps) > 1)


def _pair_block_indices(blocksize: int, channels: int, mode: str) -> Iterator[tuple[Any, Any]]:
    """Yields, for each pixel of a block, its index in the deep tensor and in the wide one."""
    for n, (row, column) in enumerate(product(range(blocksize), repeat=2)):
        deep = (
            np.s_[n * channels : (n + 1) * channels] if mode == "dcr" else np.s_[n :: blocksize**2]
        )
        yield np.s_[:, deep], np.s_[:, :, row::blocksize, column::blocksize]


@reference
def depth_to_space(x: Bounded, blocksize: int, mode: str) -> Bounded:
    n, c, h, w = x.shape

    def spread_blocks(a: Array) -> Array:
        y = np.empty((n, c // blocksize**2, h * blocksize, w * blocksize), a.dtype)
        for deep, wide in _pair_block_indices(blocksize, y.shape[1], mode) if y.size else ():
            y[wide] = a[deep]
        return y

    return move_elements(spread_blocks, x)


@reference
def space_to_depth(x: Bounded, blocksize: int, mode: str) -> Bounded:
    n, c, h, w = x.shape

    def pack_blocks(a: Array) -> Array:
        y = np.empty((n, c * blocksize**2, h // blocksize, w // blocksize), a.dtype)
        for deep, wide in _pair_block_indices(blocksize, c, mode) if y.size else ():
            y[deep] = a[wide]
        return y

    return move_elements(pack_blocks, x)


@reference
def split(x: Bounded, parts: int | None, axis: int, sizes: Shape | None) -> Sequence[Bounded]:
    lengths = [math.ceil(x.shape[axis] / parts)] * parts if parts else list(sizes or ())
    ends = np.cumsum([0, *lengths])
    before = (slice(None),) * (axis % x.rank)
    return [getitem(x, (*before, slice(*run))) for run in pairwise(ends)]


@reference
def stack(tensors: Sequence[Bounded], axis: int) -> Bounded:
    return move_elements(
        lambda *parts: np.stack(parts, axis), *tensors, repeats=_may_share_errors(tensors)
    )


@reference
def concat(tensors: Sequence[Bounded], axis: int) -> Bounded:
    return move_elements(
        lambda *parts: np.concatenate(parts, axis), *tensors, repeats=_may_share_errors(tensors)
    )


def _may_share_errors(tensors: Sequence[Bounded]) -> bool:
    """Whether one rounding's error is in over two of the tensors. The statistics cover twice."""
    return count_sharers([x.error.sources for x in tensors if x.error]) > 2


@reference
def iota(type: TensorType, axis: int) -> Bounded:
    indices = np.indices(type.shape, sparse=True)[axis]
    return broadcast(convert(Bounded(indices, I32), type.dtype), type.shape)


@reference
def barrier(x: Bounded) -> Bounded:
    return x


@reference
def getitem(x: Bounded, index: tuple[Any, ...]) -> Bounded:
    return move_elements(lambda a: a[index], x)
