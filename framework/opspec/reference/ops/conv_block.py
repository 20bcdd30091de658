"""The convolution block, as its definition reads."""

import math

import numpy as np

from opspec.reference.blocks import blocked, capacity, unblocked
from opspec.reference.bounded import Bounded
from opspec.reference.ops.activations import relu
from opspec.reference.ops.convolution import Sliding, convolved
from opspec.reference.propagation import moved, selected
from opspec.reference.registry import reference
from opspec.reference.sums import finished
from opspec.reference.windows import pad_sides
from opspec_lowering.graph import Array


@reference
def conv_block(
    x: Bounded,
    name: str,
    skip: Bounded | None,
    weight: Bounded,
    bias: Bounded,
    activation: str,
    fusion: str,
    file: str | None,
    layout: str | None,
    filter_layout: str | None,
    channels: int | None,
    lowering: str,
) -> Bounded:
    if channels is None:
        channels = capacity(x.shape, layout)[1] if skip else weight.shape[1]
    x = unblocked(x, layout, channels=channels)
    if fusion == "upsample":
        x = moved(lambda a: a.repeat(2, axis=2).repeat(2, axis=3), x, repeats=True)
    if skip:
        skip = unblocked(skip, layout, channels=weight.shape[1] - channels)
        x = moved(lambda a, b: np.concatenate([a, b], axis=1), x, skip)
    image, window, ones = x.shape[2:], weight.shape[2:], (1, 1)
    walk = Sliding(
        image, window, pad_sides("same_upper", image, window, ones), ones, ones, groups=1
    )
    length, total = math.prod(weight.shape[1:]), x.dtype.working
    y = convolved(walk.correlate, walk, x, weight, length, total, bias)
    y = finished(y, x.dtype)
    if activation == "relu":
        y = relu(y)
    return blocked(selected(_largest_of_four, y) if fusion == "pool" else y, layout)


def _largest_of_four(a: Array, _: float) -> Array:
    rows = np.maximum(a[:, :, 0::2], a[:, :, 1::2])
    return np.asarray(np.maximum(rows[..., 0::2], rows[..., 1::2]))
