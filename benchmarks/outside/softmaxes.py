"""Softmax, its logarithm and logsumexp."""

from collections.abc import Iterator

import numpy as np
import torch
from arithmetic import Arithmetic, sum_mistakes
from problem import Problem
from tensors import Array, size, tensor

NO_MAXIMUM = "no maximum taken off"
FROM_ZERO = "no maximum taken off: it starts from 0"
ZERO_LANES = "wrong padding value: 0 in the spare lanes"
ROWS = (("bare", 16, 4096), ("bare", 64, 77), ("normal", 2, 50257), ("heavy tails", 16, 1000))


def top_and_total(how: Arithmetic, x: Array) -> tuple[Array, Array]:
    """What is taken off each row, and the sum of the exponentials after that."""
    if how.way == "online":
        top, total = x[:, :1], np.float32(0)
        for tile in np.array_split(x, -(-x.shape[1] // 64), axis=1):
            last, top = top, np.maximum(top, tile.max(1, keepdims=True))
            total = total * np.exp(last - top) + np.exp(tile - top).sum(1, keepdims=True)
        return top, total
    if how.way == ZERO_LANES:
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)])
    top = x.max(1, keepdims=True)
    top = {NO_MAXIMUM: np.zeros_like(top), FROM_ZERO: np.maximum(top, 0)}.get(how.way, top)
    return top, how.sum(np.exp(x - top))


def softmax(how: Arithmetic, x: Array) -> Array:
    top, total = top_and_total(how, x)
    return np.exp(x - top) / total


def log_softmax(how: Arithmetic, x: Array) -> Array:
    top, total = top_and_total(how, x)
    return x - top - np.log(total)


def logsumexp(how: Arithmetic, x: Array) -> Array:
    top, total = top_and_total(how, x)
    return (top + np.log(total))[:, 0]


OPS = (
    (softmax, "softmax(x)", "y = Softmax(x)"),
    (log_softmax, "log_softmax(x)", "y = LogSoftmax(x)"),
    (
        logsumexp,
        "reduce_log_sum_exp(x, axes=1)",
        "axes = Constant<value_ints=[1]>()\ny = ReduceLogSumExp<keepdims=0>(x, axes)",
    ),
)


def problems(dtype: str) -> Iterator[Problem]:
    for function, graph, onnx in OPS:
        for data, rows, count in ROWS:
            yield Problem(
                f"{function.__name__} {size(rows, count)} {data}",
                dtype,
                {"x": tensor(data, rows, count, scale=4)},
                graph,
                lambda x, name=function.__name__: getattr(torch, name)(x, 1),
                onnx,
                function,
                (
                    *sum_mistakes(dtype, count),
                    NO_MAXIMUM,
                    FROM_ZERO,
                    *[ZERO_LANES] * (count % 32 > 0),
                ),
                ("sequential", "online"),
            )
