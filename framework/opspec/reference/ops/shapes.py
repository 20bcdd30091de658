"""Ops that rearrange elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.ops.conversion import convert
from opspec.reference.propagation import moved
from opspec.reference.registry import reference
from opspec_lowering.dtypes import I32
from opspec_lowering.graph import Shape, TensorType


@reference
def transpose(x: Bounded, perm: Shape | None) -> Bounded:
    return moved(lambda a: a.transpose(perm), x)


@reference
def reshape(x: Bounded, shape: Shape) -> Bounded:
    return moved(lambda a: a.reshape(shape), x)


@reference
def broadcast(x: Bounded, shape: Shape) -> Bounded:
    return moved(lambda a: np.broadcast_to(a, shape), x, repeats=True)


@reference
def unsqueeze(x: Bounded, axes: Shape) -> Bounded:
    return moved(lambda a: np.expand_dims(a, axes), x)


@reference
def concat(tensors: Sequence[Bounded], axis: int) -> Bounded:
    sources = [source for x in tensors if x.error for source in x.error.sources]
    repeats = len(set(sources)) < len(sources) and len(tensors) > 2
    return moved(lambda *parts: np.concatenate(parts, axis), *tensors, repeats=repeats)


@reference
def iota(type: TensorType, axis: int) -> Bounded:
    indices = np.indices(type.shape, sparse=True)[axis]
    return broadcast(convert(Bounded(indices, I32), type.dtype), type.shape)


@reference
def barrier(x: Bounded) -> Bounded:
    return x


@reference
def getitem(x: Bounded, index: tuple[Any, ...]) -> Bounded:
    return moved(lambda a: a[index], x)
