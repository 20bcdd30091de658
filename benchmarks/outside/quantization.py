"""Quantization to i8."""

from collections.abc import Iterator

import numpy as np
import torch
from arithmetic import Arithmetic
from problem import Problem
from tensors import Array, tensor

WRAPS = "missing clamp: wraps"
SYMMETRIC = "wrong scale or constant: clamps at -127"
AWAY = "tie order: rounds halves away from zero"
ZERO_FIRST = "tie order: adds the zero point before rounding"
CHOPS = "truncation for rounding: to an integer"
STEPS = (("bare", 2**-6), ("bare", 0.01), ("outliers", 0.05))


def quantize(how: Arithmetic, x: Array, scale: Array, zero: Array) -> Array:
    ratio = x * (1 / scale) if how.way == "reciprocal" else x / scale
    whole = {
        AWAY: np.trunc(ratio + np.copysign(0.5, ratio)),
        ZERO_FIRST: np.rint(ratio + zero) - zero,
        CHOPS: np.trunc(ratio),
    }.get(how.way, np.rint(ratio)) + zero
    if how.way != WRAPS:
        whole = np.clip(whole, -127 if how.way == SYMMETRIC else -128, 127)
    return whole.astype(np.int64).astype(np.int8)


def in_torch(x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor) -> torch.Tensor:
    return torch.quantize_per_tensor(x.float(), scale.item(), zero.item(), torch.qint8).int_repr()


def problems(dtype: str) -> Iterator[Problem]:
    for data, step in STEPS:
        yield Problem(
            f"quantize by {step} {data}",
            dtype,
            {"x": tensor(data, 32, 1024), "scale": f"full(T, {step})", "zero": "full(i8, 3)"},
            "quantize_linear(x, scale, zero)",
            in_torch,
            "y = QuantizeLinear(x, scale, zero)",
            quantize,
            (WRAPS, SYMMETRIC, AWAY, ZERO_FIRST, CHOPS),
            ("reciprocal",),
        )
