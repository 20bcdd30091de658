"""Sums, means and running sums."""

from collections.abc import Iterator

import numpy as np
from arithmetic import (
    ACCUMULATOR,
    LAST_TERM,
    ORDERS,
    TRUNCATION,
    Arithmetic,
    if_narrow,
    sum_mistakes,
    tiles,
)
from problem import Problem
from tensors import DTYPES, Array, size, tensor

SUMS = (
    ("bare", 64, 4096),
    ("bare", 64, 100),
    ("bare", 4, 131072),
    ("positive", 4, 100000),
    ("heavy tails", 16, 16384),
    ("sparse", 32, 5000),
)
MEANS = (("bare", 64, 768), ("bare", 4, 100000), ("offset", 16, 3136), ("outliers", 32, 4096))
CUMSUMS = (("bare", 8, 4096), ("bare", 64, 200), ("positive", 2, 20000), ("heavy tails", 8, 2048))
PADDED_COUNT = "wrong scale or constant: the count with its padding"
CARRY = "narrow split-K partial: the carry between tiles"


def mean(how: Arithmetic, x: Array) -> Array:
    count = x.shape[-1]
    return how.sum(x)[..., 0] / (count + (-count % 128 if how.way == PADDED_COUNT else 0))


def cumsum(how: Arithmetic, x: Array) -> Array:
    if how.way == ACCUMULATOR:
        return np.add.accumulate(x.astype(DTYPES[how.dtype]), axis=-1).astype(np.float32)
    if how.way == LAST_TERM:
        x[..., -1] = 0
    if how.way not in ("tiled", CARRY):
        return np.cumsum(x, axis=-1)
    within = np.cumsum(tiles(x, 128), axis=-1)
    carries = np.cumsum(within[:, :-1, -1:], axis=1)
    within[:, 1:] += how.narrow(carries) if how.way == CARRY else carries
    return within.reshape(len(x), -1)[:, : x.shape[-1]]


def problems(dtype: str) -> Iterator[Problem]:
    for data, rows, count in SUMS:
        yield Problem(
            f"sum {size(rows, count)} {data}",
            dtype,
            {"x": tensor(data, rows, count)},
            "reduce_sum(x, axes=1)",
            lambda x: x.sum(1),
            "axes = Constant<value_ints=[1]>()\ny = ReduceSum<keepdims=0>(x, axes)",
            lambda how, x: how.sum(x)[..., 0],
            sum_mistakes(dtype, count),
            ("sequential", "tiled", "split-K"),
            {"down columns": lambda x: x.T.contiguous().sum(0)},
        )
    for data, rows, count in MEANS:
        yield Problem(
            f"mean {size(rows, count)} {data}",
            dtype,
            {"x": tensor(data, rows, count)},
            "reduce_mean(x, axes=1)",
            lambda x: x.mean(1),
            "axes = Constant<value_ints=[1]>()\ny = ReduceMean<keepdims=0>(x, axes)",
            mean,
            (*sum_mistakes(dtype, count), *[PADDED_COUNT] * (count % 128 > 0)),
            ORDERS[:1],
        )
    for data, rows, count in CUMSUMS:
        yield Problem(
            f"cumsum {size(rows, count)} {data}",
            dtype,
            {"x": tensor(data, rows, count)},
            "cumsum(x, axis=1)",
            lambda x: x.cumsum(1),
            "axis = Constant<value_int=1>()\ny = CumSum(x, axis)",
            cumsum,
            (LAST_TERM, *if_narrow(dtype, ACCUMULATOR, CARRY, TRUNCATION)),
            ("tiled",),
        )
