"""Forward convolution, as matrix products of the filters with patches of the input."""

import math
from collections.abc import Sequence

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.ops.shapes import reshape
from opspec.reference.registry import reference
from opspec.reference.sums import accumulation, contracted, finished
from opspec.reference.windows import (
    Sides,
    each_axis,
    from_layout,
    pad_sides,
    spans,
    to_layout,
    windows,
)
from opspec_lowering.dtypes import DType
from opspec_lowering.graph import Array, Shape

# Elements of patches made at a time: enough for BLAS, few enough to stay in the cache.
_PATCH_ELEMENTS = 1 << 19


@reference
def conv(
    x: Bounded,
    w: Bounded,
    bias: Bounded | None,
    padding: str | Sides,
    stride: Shape,
    dilation: Shape,
    groups: int,
    layout: str | None,
    filter_layout: str | None,
    out_layout: str | None,
    accumulate: DType | None,
    out: DType | None,
) -> Bounded:
    x, w = from_layout(x, layout), from_layout(w, filter_layout or layout)
    steps, gaps = each_axis(stride, x.rank - 2), each_axis(dilation, x.rank - 2)
    sides = pad_sides(padding, x.shape[2:], spans(w.shape[2:], gaps), steps)
    total, result = accumulation(x.dtype, accumulate, out)
    y = contracted(
        lambda a, b: correlate(a, b, sides, steps, gaps, groups),
        x,
        w,
        math.prod(w.shape[1:]),
        total,
        bias and reshape(bias, (w.shape[0], *[1] * (x.rank - 2))),
    )
    return to_layout(finished(y, result), out_layout or layout)


def correlate(
    x: Array, w: Array, sides: Sides, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Array:
    """y[n, k, p] = Σ x[n, c, p·stride + t·dilation - before] · w[k, c, t] within each group."""
    span, count = spans(w.shape[2:], dilation), x.ndim - 2
    geometry = zip(x.shape[2:], sides, span, stride, strict=True)
    positions = [(n + sum(side) - reach) // step + 1 for n, side, reach, step in geometry]
    y = np.zeros((x.shape[0], w.shape[0], *positions), np.result_type(x, w))
    if not y.size or not w.size:
        return y
    filters = w.reshape(groups, w.shape[0] // groups, -1)
    row = groups * filters.shape[2] * math.prod(positions[1:])
    rows = max(max(_PATCH_ELEMENTS, w.size) // row, 1)
    images = max(rows // positions[0], 1)
    order = [1, *range(2 + count, 2 + 2 * count), 0, *range(2, 2 + count)]
    for first in range(0, x.shape[0], images):
        padded = np.pad(x[first : first + images], [(0, 0), (0, 0), *sides])
        patches = windows(padded, span, stride, dilation)
        for top in range(0, positions[0], rows):
            part = y[first : first + images, :, top : top + rows].swapaxes(0, 1)
            columns = patches[:, :, top : top + rows].transpose(order)
            product = filters @ columns.reshape(groups, filters.shape[2], -1)
            part[...] = product.reshape(part.shape)
    return y
