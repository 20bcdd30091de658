"""Strided views."""

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec_lowering.graph import Shape


@reference
def as_strided(x: Bounded, shape: Shape, strides: Shape) -> Bounded:
    places = np.zeros(shape, np.int64)
    for along, stride in zip(np.indices(shape, sparse=True), strides, strict=True):
        places += along * stride
    repeats = x.error is not None and np.unique(places).size < places.size
    return move_elements(lambda a: a[places], x, repeats=repeats)
