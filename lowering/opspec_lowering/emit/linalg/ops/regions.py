"""Pooling over regions whose corners are data."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    INDEX,
    Reader,
    Scalar,
    Value,
    maximum,
    minimum,
    select,
)
from opspec_lowering.emit.linalg.ops.conversion import convert
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import I32


@entry
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    size: Ints,
    sampling_ratio: int,
    spatial_scale: float,
    mode: str,
    half_pixel: bool,
) -> Value:
    wide, bins = x.dtype.working, (size[0], size[-1])
    combine = operator.add if mode == "avg" else maximum

    def position(at: Sequence[Scalar], corners: Reader, axis: int) -> Scalar:
        start, end = (
            corners[[at[0], builder.number(n - axis, INDEX)]].to(wide) * spatial_scale
            for n in (1, 3)
        )
        length = end - start if half_pixel else maximum(end - start, 1)
        place = at[2 + axis].to(wide) + (at[4 + axis].to(wide) + 0.5) / sampling_ratio
        return start - (0.5 if half_pixel else 0) + place * (length / bins[axis])

    def sample(at: list[Scalar], image: Reader, corners: Reader, images: Reader) -> Scalar:
        n = maximum(minimum(images[at[:1]], image.shape[0].to(I32) - 1), 0).to(INDEX)
        (rows, has_row), (columns, has_column) = (
            _taps(position(at, corners, axis), image.shape[2 + axis]) for axis in range(2)
        )
        terms = (
            image[[n, at[1], row, column]].to(wide) * (u * v)
            for row, u in rows
            for column, v in columns
        )
        return select(has_row & has_column, reduce(combine, terms), 0)

    shape = (rois.shape[0], x.shape[1], *bins, sampling_ratio, sampling_ratio)
    images = convert(batch_indices, I32, saturate=True)
    samples = builder.generate(TensorType(wide, shape), sample, x, rois, images)
    y = builder.reduce(samples, [4, 5], 0 if mode == "avg" else -math.inf, combine, wide)
    if mode == "avg":
        y = builder.elementwise(lambda total: total / sampling_ratio**2, y)
    return builder.cast(y, x.dtype)


def _taps(position: Scalar, extent: Scalar) -> tuple[list[tuple[Scalar, Scalar]], Scalar]:
    """The two pixels around a position with their weights, and whether it is near the image."""
    length = extent.to(position.dtype)
    is_near = (position >= -1) & (position <= length)
    inside = minimum(maximum(select(is_near, position, 0), 0), length - 1)
    low = inside.apply("math.floor")
    pixels = (each.to(I32).to(INDEX) for each in (low, minimum(low + 1, length - 1)))
    return list(zip(pixels, (1 - (inside - low), inside - low), strict=True)), is_near
