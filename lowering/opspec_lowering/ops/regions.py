"""Pooling over regions whose corners are data."""

from typing import Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    Ints,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import primitive
from opspec_lowering.ops.rules import (
    require_float,
)
from opspec_lowering.ops.tensor import Tensor


@primitive()
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    size: Ints = (1,),
    sampling_ratio: int = 2,
    spatial_scale: float = 1.0,
    mode: Literal["avg", "max"] = "avg",
    half_pixel: bool = True,
) -> TensorType:
    """ONNX's RoiAlign of x [N, C, H, W], as [R, C, *size]. Each row of rois [R, 4] is x1, y1, x2,
    y2, and its image is that of `batch_indices`, clamped to the batch. Each bin takes
    `sampling_ratio` bilinear samples along each axis. `max` takes the largest of their weighted
    corners, as ONNX does. Without `half_pixel` a region is at least a pixel wide."""
    require_float(x)
    require_float(rois)
    require(
        x.rank == 4 and rois.shape[1:] == (4,) and batch_indices.shape == rois.shape[:1],
        f"needs x [N, C, H, W], rois [R, 4] and batch_indices [R], got {x}, {rois} and "
        f"{batch_indices}",
    )
    require(batch_indices.dtype.is_integer, f"batch_indices must be integers, got {batch_indices}")
    require(min(x.shape[0], *x.shape[2:]) > 0, f"{x} has no pixel to sample")
    require(len(size) in (1, 2) and min(size) > 0, f"size needs 1 or 2 extents, got {list(size)}")
    require(1 <= sampling_ratio <= 64, f"sampling_ratio must be 1 to 64, got {sampling_ratio}")
    require(0 < spatial_scale < 1e6, f"spatial_scale must be from 0 to 1e6, got {spatial_scale}")
    return TensorType(x.dtype, (rois.shape[0], x.shape[1], size[0], size[-1]))
