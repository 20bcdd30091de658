"""Matrix products: alone, with a bias and with a residual."""

from collections.abc import Iterator

import torch
from arithmetic import OPERANDS, ORDERS, Arithmetic, sum_mistakes
from problem import Problem
from tensors import Array, beside, size, tensor

MATMULS = (
    ("bare", 64, 64, 64),
    ("bare", 33, 1000, 47),
    ("bare", 32, 4096, 32),
    ("bare", 8, 16384, 8),
    ("bare", 4, 131072, 4),
    ("normal", 1, 4096, 128),
    ("normal", 4, 131072, 4),
    ("positive", 8, 32768, 8),
    ("outliers", 32, 4096, 32),
    ("sparse", 16, 8192, 16),
    ("low rank", 32, 2048, 32),
    ("heavy tails", 16, 11008, 16),
)
LINEARS = (("bare", 32, 768, 64), ("normal", 32, 3072, 32), ("outliers", 32, 1024, 64))
LAST_BIAS = "dropped last term: of the bias"


def mistakes(dtype: str, depth: int) -> tuple[str, ...]:
    return (*sum_mistakes(dtype, depth), *((OPERANDS,) if dtype == "f32" else ()))


def affine(how: Arithmetic, a: Array, b: Array, c: Array) -> Array:
    if how.way == LAST_BIAS:
        c[..., -1] = 0
    if how.way == "from the addend":
        for i in range(a.shape[-1]):
            c = c + a[:, i, None] * b[i]
        return c
    return how.dot(a, b) + c


def problems(dtype: str) -> Iterator[Problem]:
    for data, m, k, n in MATMULS:
        weights = data if data in ("positive", "low rank") else beside(data)
        yield Problem(
            f"matmul {size(m, k, n)} {data}",
            dtype,
            {"a": tensor(data, m, k), "b": tensor(weights, k, n, scale=k**-0.5)},
            "a @ b",
            torch.matmul,
            "y = MatMul(a, b)",
            Arithmetic.dot,
            mistakes(dtype, k),
            ORDERS,
            multiplies_matrices=True,
        )
    for data, m, k, n in LINEARS:
        operands = {"a": tensor(data, m, k), "b": tensor(beside(data), k, n, scale=0.002)}
        for title, addend in (("linear", (n,)), ("residual", (m, n))):
            yield Problem(
                f"{title} {size(m, k, n)} {data}",
                dtype,
                operands | {"c": tensor(beside(data), *addend)},
                "a @ b + c",
                lambda a, b, c: torch.addmm(c, a, b),
                "y = Gemm(a, b, c)",
                affine,
                (*mistakes(dtype, k), LAST_BIAS),
                ("sequential", "from the addend"),
                {"linear": lambda a, b, c: torch.nn.functional.linear(a, b.T.contiguous(), c)},
                multiplies_matrices=True,
            )
