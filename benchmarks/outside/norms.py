"""Layer, RMS, group, instance and batch norm."""

from collections.abc import Iterator
from functools import partial

import ml_dtypes
import numpy as np
import torch
from arithmetic import (
    ACCUMULATOR,
    LAST_TERM,
    TRUNCATION,
    Arithmetic,
    if_narrow,
)
from problem import Problem
from tensors import DTYPES, Array, beside, size, tensor
from torch.nn import functional

EPSILON = 1e-5
OUTSIDE = "misplaced epsilon: outside the root"
NO_EPSILON = "misplaced epsilon: left out"
OTHER_EPSILON = "wrong scale or constant: an epsilon of 1e-6"
ONE_PASS = "one-pass variance"
UNBIASED = "unbiased variance"
EPSILONS = (OUTSIDE, NO_EPSILON, OTHER_EPSILON)
ROWS = (
    ("bare", 16, 4096),
    ("bare", 64, 96),
    ("outliers", 16, 4096),
    ("offset", 32, 768),
    ("heavy tails", 32, 1024),
)
IMAGES = (("bare", 8), ("bare", 32), ("offset", 16))


def deviation(how: Arithmetic, variance: Array) -> Array:
    if how.way == OUTSIDE:
        return np.sqrt(variance) + EPSILON
    return np.sqrt(variance + {NO_EPSILON: 0, OTHER_EPSILON: 1e-6}.get(how.way, EPSILON))


def standardized(how: Arithmetic, x: Array) -> Array:
    count = x.shape[-1]
    mean = how.sum(x) / count
    if how.way == "Welford":
        mean, squares = np.zeros_like(mean), np.zeros_like(mean)
        for i in range(count):
            step = x[..., i, None] - mean
            mean += step / (i + 1)
            squares += step * (x[..., i, None] - mean)
        variance = squares / count
    elif how.way == ONE_PASS:
        variance = np.maximum(how.sum(x * x) / count - mean * mean, 0)
    else:
        variance = how.sum((x - mean) ** 2) / (count - (how.way == UNBIASED))
    return (x - mean) / deviation(how, variance)


def layer_norm(how: Arithmetic, x: Array, w: Array, b: Array) -> Array:
    return standardized(how, x) * w + b


def rms_norm(how: Arithmetic, x: Array, w: Array) -> Array:
    return x / deviation(how, how.sum(x * x) / x.shape[-1]) * w


def group_norm(how: Arithmetic, x: Array, w: Array, b: Array, *, groups: int) -> Array:
    y = standardized(how, x.reshape(len(x), groups, -1)).reshape(x.shape)
    return y * w[:, None, None] + b[:, None, None]


def batch_norm(how: Arithmetic, x: Array, *parameters: Array) -> Array:
    w, b, mean, variance = (each[:, None, None] for each in parameters)
    if how.way == "folded":
        gain = w / deviation(how, variance)
        return x * gain + (b - mean * gain)
    return (x - mean) / deviation(how, variance) * w + b


def llama_rms_norm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + EPSILON)).to(x.dtype)


def mistakes(dtype: str, count: int, *, centred: bool = True) -> tuple[str, ...]:
    # Dividing by one less moves a result by 1 / 2n, which a long row's rounding hides.
    shows = 1 / (2 * count) >= float(ml_dtypes.finfo(DTYPES[dtype]).eps) / 8
    return (
        LAST_TERM,
        *EPSILONS,
        *if_narrow(dtype, ACCUMULATOR, TRUNCATION),
        *[ONE_PASS] * centred,
        *[UNBIASED] * (centred and shows),
    )


def row_problems(dtype: str) -> Iterator[Problem]:
    for data, rows, count in ROWS:
        inputs = {"x": tensor(data, rows, count), "w": tensor(beside(data, "gain"), count)}
        yield Problem(
            f"layer_norm {size(rows, count)} {data}",
            dtype,
            inputs | {"b": tensor(beside(data), count, scale=0.1)},
            "layer_norm(x, w, b)",
            lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
            "y = LayerNormalization(x, w, b)",
            layer_norm,
            mistakes(dtype, count),
            ("sequential", "Welford"),
        )
        yield Problem(
            f"rms_norm {size(rows, count)} {data}",
            dtype,
            inputs,
            "rms_norm(x, w)",
            lambda x, w: functional.rms_norm(x, w.shape, w, EPSILON),
            "y = RMSNormalization(x, w)",
            rms_norm,
            mistakes(dtype, count, centred=False),
            ("sequential",),
            {"Llama's": llama_rms_norm},
        )


def problems(dtype: str) -> Iterator[Problem]:
    yield from row_problems(dtype)
    for data, image in IMAGES:
        shape = (2, 16, image, image)
        inputs = {
            "x": tensor(data, *shape),
            "w": tensor(beside(data, "gain"), 16),
            "b": tensor(beside(data), 16, scale=0.1),
        }
        yield Problem(
            f"group_norm {size(*shape)} {data}",
            dtype,
            inputs,
            "group_norm(x, w, b, groups=4)",
            lambda x, w, b: functional.group_norm(x, 4, w, b),
            "y = GroupNormalization<num_groups=4>(x, w, b)",
            partial(group_norm, groups=4),
            mistakes(dtype, 4 * image**2),
            ("sequential", "Welford"),
        )
        yield Problem(
            f"instance_norm {size(*shape)} {data}",
            dtype,
            inputs,
            "instance_norm(x, w, b)",
            lambda x, w, b: functional.instance_norm(x, weight=w, bias=b),
            "y = InstanceNormalization(x, w, b)",
            partial(group_norm, groups=16),
            mistakes(dtype, image**2),
            ("sequential", "Welford"),
        )
        yield Problem(
            f"batch_norm {size(*shape)} {data}",
            dtype,
            inputs | {"mean": tensor(data, 16), "variance": "uniform(T[16], 0.01, 2)"},
            "batch_norm(x, w, b, mean, variance)",
            lambda x, w, b, mean, variance: functional.batch_norm(x, mean, variance, w, b),
            "y = BatchNormalization(x, w, b, mean, variance)",
            batch_norm,
            (*EPSILONS, *if_narrow(dtype, TRUNCATION)),
            ("folded",),
        )
