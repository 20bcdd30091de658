"""Max and average pooling."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from arithmetic import LAST_TERM, Arithmetic, sum_mistakes
from numpy.lib.stride_tricks import sliding_window_view
from problem import Problem
from tensors import Array, tensor
from torch.nn import functional

ZEROS = "wrong padding value: 0"
FROM_ZERO = "wrong scale or constant: the maximum starts from 0"
POOLS = (("bare", 3, 2, 1), ("normal", 3, 1, 1), ("bare", 7, 7, 0))  # data, window, stride, padding


def windows(x: Array, fill: float, window: int, stride: int, padding: int) -> Array:
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    views = sliding_window_view(x, (window, window), (2, 3))[:, :, ::stride, ::stride]
    return views.reshape(*views.shape[:4], -1)


def max_pool(geometry: tuple[int, ...], how: Arithmetic, x: Array) -> Array:
    seen = how.terms(windows(x, 0 if how.way == ZEROS else -np.inf, *geometry))
    return seen.max(-1, initial=0 if how.way == FROM_ZERO else -np.inf)


def avg_pool(geometry: tuple[int, ...], how: Arithmetic, x: Array) -> Array:
    counts = windows(np.ones_like(x), how.way == ZEROS, *geometry).sum(-1)
    return how.sum(windows(x, 0, *geometry))[..., 0] / counts


def problems(dtype: str) -> Iterator[Problem]:
    for data, *geometry in POOLS:
        window, stride, padding = geometry
        inputs = {"x": tensor(data, 2, 8, 28, 28)}
        arguments = f"(x, {window}, stride={stride}, padding={padding})"
        onnx = f"<kernel_shape={[window] * 2}, strides={[stride] * 2}, pads={[padding] * 4}>(x)"
        options = {"kernel_size": window, "stride": stride, "padding": padding}
        yield Problem(
            f"max_pool {window} by {stride} {data}",
            dtype,
            inputs,
            f"max_pool{arguments}",
            partial(functional.max_pool2d, **options),
            f"y = MaxPool{onnx}",
            partial(max_pool, geometry),
            (LAST_TERM, FROM_ZERO, *[ZEROS] * padding),
        )
        yield Problem(
            f"avg_pool {window} by {stride} {data}",
            dtype,
            inputs,
            f"avg_pool{arguments}",
            partial(functional.avg_pool2d, **options, count_include_pad=False),
            f"y = AveragePool{onnx}",
            partial(avg_pool, geometry),
            (*sum_mistakes(dtype, window**2), *[ZEROS] * padding),
            ("sequential",),
        )
