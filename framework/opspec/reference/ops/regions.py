"""Pooling over regions whose corners are data."""

import itertools

import numpy as np

from opspec.reference.bounded import (
    Bounded,
    downcast,
    upcast,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.ops.reductions import reduce_max, reduce_mean
from opspec.reference.precision import get_step_roundoff
from opspec.reference.registry import reference
from opspec_lowering.graph import Array, Shape

# How many roundings go into a sample's position, divisions counted twice, and into its value.
_IN_POSITION, _IN_VALUE = 12, 8


@reference
def roi_align(
    x: Bounded,
    rois: Bounded,
    batch_indices: Bounded,
    size: Shape,
    sampling_ratio: int,
    spatial_scale: float,
    mode: str,
    half_pixel: bool,
) -> Bounded:
    wide = with_flush_error(upcast(x))
    images, unit = np.clip(batch_indices.value, 0, None), get_step_roundoff(wide.dtype)
    images = np.minimum(images.astype(np.uint64), x.shape[0] - 1)

    def locate_samples(first: int, bins: int) -> tuple[Array, Array]:
        """Gives the samples' coordinates as [R, bins · sampling_ratio], and their errors."""
        start, end = (rois.value[:, n, None] * spatial_scale for n in (first, first + 2))
        length = end - start if half_pixel else np.maximum(end - start, 1)
        shares = (np.arange(bins * sampling_ratio) + 0.5) / (bins * sampling_ratio)
        reach = (rois.radius[:, first, None] + rois.radius[:, first + 2, None]) * spatial_scale
        reach = reach + _IN_POSITION * unit * (np.abs(start) + np.abs(end) + 1)
        return start - half_pixel / 2 + shares * length, reach

    def interpolate(values: Array, rows: Array, columns: Array) -> Array:
        corners = _weigh_corners(values, images, rows, columns)
        return np.asarray(corners.sum(0) if mode == "avg" else corners.max(0))

    (rows, up), (columns, aside) = locate_samples(1, size[0]), locate_samples(0, size[-1])
    value = interpolate(x.value, rows, columns)
    own = interpolate(_IN_VALUE * unit * np.abs(x.value) + wide.radius, rows, columns)
    # Twice as far as they can be off, since a pixel's peak may lie between.
    shifts = (
        np.abs(interpolate(x.value, rows + a * up, columns + b * aside) - value)
        for a, b in itertools.product((-2, 0, 2), repeat=2)
    )
    radius = own + np.max(list(shifts), 0)
    shape = (*value.shape[:2], size[0], sampling_ratio, size[-1], sampling_ratio)
    samples = with_radius(
        Bounded(value.reshape(shape), wide.dtype),
        np.where(np.isnan(radius), np.inf, radius).reshape(shape),
    )
    y = (reduce_mean if mode == "avg" else reduce_max)(samples, (3, 5), keepdims=False)
    doubtful = (batch_indices.radius > 0) | np.isinf(rois.radius).any(1)
    return with_unknown(downcast(y, x.dtype), doubtful[:, None, None, None])


def _weigh_corners(x: Array, images: Array, rows: Array, columns: Array) -> Array:
    """Gives the four weighted pixels around each sample, as [4, R, C, rows, columns].

    A sample over a pixel away from the image is 0.
    """
    height, width = x.shape[2:]
    rows, columns = rows[:, None, :, None], columns[:, None, None, :]
    is_near = (rows >= -1) & (rows <= height) & (columns >= -1) & (columns <= width)
    rows, columns = (
        np.clip(np.nan_to_num(at), 0, n - 1) for at, n in ((rows, height), (columns, width))
    )
    leading = images[:, None, None, None], np.arange(x.shape[1])[:, None, None]
    corners = []
    for down, right in itertools.product((0, 1), repeat=2):
        row, column = np.floor(rows) + down, np.floor(columns) + right
        weight = (1 - np.abs(rows - row)) * (1 - np.abs(columns - column))
        at = np.minimum(row, height - 1).astype(int), np.minimum(column, width - 1).astype(int)
        corners.append(np.where(is_near, weight * x[(*leading, *at)], 0))
    return np.stack(corners)
