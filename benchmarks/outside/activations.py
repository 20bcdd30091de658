"""Activations, each with the wrong formulas that are written for it."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from arithmetic import TRUNCATION, Arithmetic, if_narrow
from problem import Problem
from tensors import Array, tensor
from torch.nn import functional

Formula = Callable[[Array], Array]
CONSTANT = "wrong scale or constant"
OVERFLOW = "missing clamp: exp overflows"


def exactly(function: Callable[[float], float], x: Array) -> Array:
    return np.frompyfunc(function, 1, 1)(x).astype(x.dtype)


def sigmoid(x: Array) -> Array:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def gelu(x: Array) -> Array:
    return x / 2 * exactly(math.erfc, -x * 0.5**0.5)


def tanh_gelu(x: Array, cubic: float = 0.044715, tanh: Formula = np.tanh) -> Array:
    return x / 2 * (1 + tanh((2 / math.pi) ** 0.5 * (x + cubic * x * x * x)))


def overflowing_tanh(x: Array) -> Array:
    return np.expm1(2 * x) / (np.expm1(2 * x) + 2)


def short_erf(x: Array) -> Array:
    """Abramowitz and Stegun's 7.1.27, which is off by up to 5e-4."""
    a = np.abs(x)
    base = 1 + a * (0.278393 + a * (0.230389 + a * (0.000972 + a * 0.078108)))
    return np.sign(x) * (1 - base**-4)


# The spec's expression, PyTorch's function, ONNX's nodes, the right formula and the wrong ones.
ACTIVATIONS: dict[str, tuple[str, Callable, str, Formula, dict[str, Formula]]] = {
    "gelu": (
        "gelu(x)",
        functional.gelu,
        "y = Gelu(x)",
        gelu,
        {
            f"{CONSTANT}: the tanh form": tanh_gelu,
            f"{CONSTANT}: the sigmoid form": lambda x: x * sigmoid(1.702 * x),
        },
    ),
    "gelu tanh": (
        "gelu(x, approximate=tanh)",
        partial(functional.gelu, approximate="tanh"),
        'y = Gelu<approximate="tanh">(x)',
        tanh_gelu,
        {
            f"{CONSTANT}: 0.04715": partial(tanh_gelu, cubic=0.04715),
            OVERFLOW: partial(tanh_gelu, tanh=overflowing_tanh),
        },
    ),
    "elu": (
        "elu(x)",
        functional.elu,
        "y = Elu(x)",
        lambda x: np.where(x > 0, x, np.expm1(x)),
        {OVERFLOW: lambda x: (x > 0) * x + (x <= 0) * np.expm1(x)},
    ),
    "hard_swish": (
        "hard_swish(x)",
        functional.hardswish,
        "y = HardSwish(x)",
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        {
            "missing clamp: above": lambda x: x * np.maximum(x + 3, 0) / 6,
            f"{CONSTANT}: 0.167": lambda x: x * np.clip(x * 0.167 + 0.5, 0, 1),
        },
    ),
    "silu": (
        "swish(x)",
        functional.silu,
        "s = Sigmoid(x)\ny = Mul(x, s)",
        lambda x: x * sigmoid(x),
        {OVERFLOW: lambda x: x * np.exp(x) / (1 + np.exp(x))},
    ),
    "mish": (
        "mish(x)",
        functional.mish,
        "y = Mish(x)",
        lambda x: x * np.tanh(np.logaddexp(x, 0)),
        {OVERFLOW: lambda x: x * overflowing_tanh(np.logaddexp(x, 0))},
    ),
    "softplus": (
        "softplus(x)",
        functional.softplus,
        "y = Softplus(x)",
        lambda x: np.logaddexp(x, 0),
        {
            OVERFLOW: lambda x: np.log1p(np.exp(x)),
            f"{CONSTANT}: linear from 3": lambda x: np.where(x > 3, x, np.logaddexp(x, 0)),
        },
    ),
    "sigmoid": (
        "sigmoid(x)",
        torch.sigmoid,
        "y = Sigmoid(x)",
        sigmoid,
        {
            OVERFLOW: lambda x: np.exp(x) / (1 + np.exp(x)),
            f"{CONSTANT}: 1.44 for log2(e)": lambda x: 1 / (1 + np.exp2(-1.44 * x)),
        },
    ),
    "tanh": ("tanh(x)", torch.tanh, "y = Tanh(x)", np.tanh, {OVERFLOW: overflowing_tanh}),
    "erf": (
        "erf(x)",
        torch.erf,
        "y = Erf(x)",
        partial(exactly, math.erf),
        {f"{CONSTANT}: a short polynomial": short_erf},
    ),
}


def activate(right: Formula, wrong: dict[str, Formula], how: Arithmetic, x: Array) -> Array:
    return wrong.get(how.way, right)(x)


def problems(dtype: str) -> Iterator[Problem]:
    for title, (graph, function, onnx, right, wrong) in ACTIVATIONS.items():
        for data in ("bare", "heavy tails"):
            yield Problem(
                f"{title} {data}",
                dtype,
                {"x": tensor(data, 8, 2048, scale=3)},
                graph,
                function,
                onnx,
                partial(activate, right, wrong),
                (*wrong, *if_narrow(dtype, TRUNCATION)),
            )
