"""The convolution block, as its definition reads."""

import math

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.layouts import compute_capacity, from_blocked_layout, to_blocked_layout
from opspec.reference.ops.activations import relu
from opspec.reference.ops.convolution import Geometry, compute_convolution
from opspec.reference.propagation import move_elements, select_maxima
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum
from opspec.reference.windows import resolve_padding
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
        channels = compute_capacity(x.shape, layout)[1] if skip else weight.shape[1]
    x = from_blocked_layout(x, layout, channels=channels)
    if fusion == "upsample":
        x = move_elements(lambda a: a.repeat(2, axis=2).repeat(2, axis=3), x, repeats=True)
    if skip:
        skip = from_blocked_layout(skip, layout, channels=weight.shape[1] - channels)
        x = move_elements(lambda a, b: np.concatenate([a, b], axis=1), x, skip)
    image, window, ones = x.shape[2:], weight.shape[2:], (1, 1)
    geometry = Geometry(
        image, window, resolve_padding("same_upper", image, window, ones), ones, ones, groups=1
    )
    length, total = math.prod(weight.shape[1:]), x.dtype.working
    y = compute_convolution(geometry.correlate, geometry, x, weight, length, total, bias)
    y = cast_sum(y, x.dtype)
    if activation == "relu":
        y = relu(y)
    return to_blocked_layout(select_maxima(_pool_two_by_two, y) if fusion == "pool" else y, layout)


def _pool_two_by_two(a: Array, _: float) -> Array:
    rows = np.maximum(a[:, :, 0::2], a[:, :, 1::2])
    return np.asarray(np.maximum(rows[..., 0::2], rows[..., 1::2]))
