"""Pooling's reference and shape rule against the definition, one window at a time."""

import itertools

import numpy as np
import pytest

from support import case_of

GEOMETRIES = [
    (size, window, stride, before, after, dilation)
    for size, window, stride, before, after, dilation in itertools.product(
        [4, 7], [1, 3], [1, 2, 4], [0, 1], [0, 2], [1, 2]
    )
    if size + before + after > (window - 1) * dilation and max(before, after) < window
]


def list_window_places(size, window, stride, before, after, dilation, ceil_mode):
    """Each window's places in the unpadded input."""
    reach = (window - 1) * dilation
    starts = list(range(-before, size + after - reach, stride))
    leaves_some = starts[-1] + reach < size + after - 1
    if ceil_mode and leaves_some and starts[-1] + stride < size:
        starts.append(starts[-1] + stride)
    return [range(start, start + reach + 1, dilation) for start in starts]


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_windows_and_divisors(ceil_mode):
    for geometry in GEOMETRIES:
        size, window, stride, before, after, dilation = geometry
        shared = f"x, {window}, {stride}, [[{before}, {after}]], {dilation}, ceil_mode={+ceil_mode}"
        case = case_of(f"""
            inputs:
              x: f64[1, 1, {size}]
            graph:
              largest: max_pool({shared})
              mean: avg_pool({shared})
              with_zeros: avg_pool({shared}, count_include_pad=true)
              norm: lp_pool({shared}, p=3)
            outputs: [largest, mean, with_zeros, norm]
        """)
        x, rows = case.inputs["x"].ravel(), []
        for taps in list_window_places(*geometry, ceil_mode):
            seen = x[[i for i in taps if 0 <= i < size]]
            padded = sum(i < size + after for i in taps)
            rows.append([seen.max(), seen.mean(), seen.sum() / padded, np.linalg.norm(seen, 3)])
        got = np.stack([y.ravel() for y in case.expected.values()], 1)
        np.testing.assert_allclose(got, rows, 1e-12, err_msg=str(geometry))
