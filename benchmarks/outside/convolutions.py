"""Convolutions, forward and transposed."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from arithmetic import Arithmetic
from fast_convolutions import FAST
from numpy.lib.stride_tricks import sliding_window_view
from problem import Problem
from products import LAST_BIAS, mistakes
from tensors import Array, beside, tensor
from torch.nn import functional

EDGE = "wrong padding value: the edge's"
ROW = "wrong padding value: the next row's"
CONVS = (  # title, data, channels, filters, image, window, stride, groups, bias
    ("3x3", "bare", 16, 16, 16, 3, 1, 1, False),
    ("3x3 with bias", "bare", 64, 32, 12, 3, 1, 1, True),
    ("3x3 of 512 channels", "bare", 512, 16, 8, 3, 1, 1, False),
    ("3x3 of 256 channels with bias", "sparse", 256, 32, 8, 3, 1, 1, True),
    ("3x3 with bias", "heavy tails", 64, 32, 12, 3, 1, 1, True),
    ("3x3", "positive", 128, 16, 12, 3, 1, 1, False),
    ("1x1 with bias", "normal", 256, 32, 14, 1, 1, 1, True),
    ("7x7 strided", "bare", 3, 16, 33, 7, 2, 1, False),
    ("3x3 strided with bias", "outliers", 32, 32, 17, 3, 2, 1, True),
    ("3x3 depthwise", "bare", 32, 32, 16, 3, 1, 32, False),
    ("7x7 depthwise with bias", "normal", 24, 24, 14, 7, 1, 24, True),
)


def padded(how: Arithmetic, x: Array, amount: int) -> Array:
    sides = [(0, 0), (0, 0), (amount, amount), (amount, amount)]
    y = np.pad(x, sides, "edge" if how.way == EDGE else "constant")
    if how.way == ROW:
        y[:, :, amount : -amount - 1, -amount:] = x[:, :, 1:, :amount]
    return y


def conv(
    how: Arithmetic, x: Array, w: Array, b: Array | None = None, *, stride: int, padding: int
) -> Array:
    x, groups = padded(how, x, padding), x.shape[1] // w.shape[1]
    if how.way in FAST:
        y = FAST[how.way](x, w)
    else:
        windows = sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), groups, w[0].size, -1)
        y = how.dot(w.reshape(groups, -1, w[0].size), columns)
        y = y.reshape(len(x), len(w), *windows.shape[2:4])
    if how.way == LAST_BIAS:
        b[-1] = 0
    return y if b is None else y + b[:, None, None]


def conv_transpose(how: Arithmetic, x: Array, w: Array, b: Array) -> Array:
    """With a 4x4 filter, a stride of 2 and a padding of 1."""
    spread = np.zeros((*x.shape[:2], 2 * x.shape[2] - 1, 2 * x.shape[3] - 1), x.dtype)
    spread[:, :, ::2, ::2] = x
    return conv(how, spread, w.swapaxes(0, 1)[:, :, ::-1, ::-1], b, stride=1, padding=2)


def problems(dtype: str) -> Iterator[Problem]:
    for title, data, channels, filters, image, window, stride, groups, bias in CONVS:
        depth, padding = channels // groups * window**2, window // 2
        filter_ = (filters, channels // groups, window, window)
        inputs = {
            "x": tensor(data, 2, channels, image, image),
            "w": tensor(beside(data), *filter_, scale=depth**-0.5),
            **({"b": tensor(beside(data), filters)} if bias else {}),
        }
        operands = ", ".join(inputs)
        yield Problem(
            f"conv {title} {data}",
            dtype,
            inputs,
            f"conv({operands}, padding={padding}, stride={stride}, groups={groups})",
            partial(functional.conv2d, stride=stride, padding=padding, groups=groups),
            f"y = Conv<pads={[padding] * 4}, strides={[stride] * 2}, group={groups}>({operands})",
            partial(conv, stride=stride, padding=padding),
            (*mistakes(dtype, depth), *[EDGE, ROW] * (padding > 0), *[LAST_BIAS] * bias),
            ("sequential", *(FAST if (window, stride, groups) == (3, 1, 1) else ())),
        )
    for data in ("bare", "normal"):
        yield Problem(
            f"conv transposed {data}",
            dtype,
            {
                "x": tensor(data, 2, 64, 8, 8),
                "w": tensor(data, 64, 16, 4, 4, scale=0.06),
                "b": tensor(data, 16),
            },
            "conv_transpose(x, w, b, stride=2, padding=1)",
            partial(functional.conv_transpose2d, stride=2, padding=1),
            "y = ConvTranspose<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w, b)",
            conv_transpose,
            (*mistakes(dtype, 64 * 16), EDGE, LAST_BIAS),
            ("sequential",),
        )
