"""Ranking, gathering and scattering."""

from collections.abc import Iterator

import numpy as np
import torch
from arithmetic import LAST_TERM, LAST_TILE, OPERANDS, SHORT_INDEX, Arithmetic
from pools import FROM_ZERO
from problem import Problem
from tensors import Array, size, tensor

LAST_OF_TIES = "tie order"
LOST_ALL = "lost update: of equal indices, the last wins"
LOST_ONE = "lost update: once"
RANKINGS = (("bare", 64, 1000), ("bare", 2, 128256), ("normal", 8, 32000))


def ranked(how: Arithmetic, x: Array, count: int) -> Array:
    keys = Arithmetic("f16").narrow(x) if how.way == OPERANDS else x
    keys = keys if how.way == SHORT_INDEX else how.terms(keys)
    if how.way == FROM_ZERO:
        keys = np.maximum(keys, 0)
    if how.way == LAST_OF_TIES:
        return np.argsort(keys, kind="stable")[:, : -count - 1 : -1]
    order = np.argsort(-keys, kind="stable")[:, :count]
    return order % 2**16 if how.way == SHORT_INDEX else order


def top_k(how: Arithmetic, x: Array) -> tuple[Array, Array]:
    order = ranked(how, x, 8)
    return np.take_along_axis(x, order, 1), order


def gather(how: Arithmetic, x: Array, indices: Array) -> Array:
    return x[indices % 2**16 if how.way == SHORT_INDEX else indices]


def scatter_add(how: Arithmetic, x: Array, indices: Array, updates: Array) -> Array:
    where = (indices, np.arange(x.shape[1]))
    if how.way == LOST_ALL:
        x[where] += updates
        return x
    if how.way == LOST_ONE:
        repeated = np.bincount(indices[:, 0]).argmax()
        updates[np.argmax(indices[:, 0] == repeated), 0] = 0
    if how.way == LAST_TERM:
        updates[-1] = 0
    np.add.at(x, where, updates)
    return x


def problems(dtype: str) -> Iterator[Problem]:
    for data, rows, count in RANKINGS:
        mistakes = (
            *(LAST_OF_TIES, LAST_TERM, LAST_TILE, FROM_ZERO),
            *[SHORT_INDEX] * (count > 2**16),
            *[OPERANDS] * (dtype == "f32"),
        )
        yield Problem(
            f"argmax {size(rows, count)} {data}",
            dtype,
            {"x": tensor(data, rows, count)},
            "argmax(x, axis=1)",
            lambda x: x.argmax(1),
            "y = ArgMax<axis=1, keepdims=0>(x)",
            lambda how, x: ranked(how, x, 1)[:, 0],
            mistakes,
        )
        yield Problem(
            f"top_k {size(rows, count)} {data}",
            dtype,
            {"x": tensor(data, rows, count)},
            {"y, at": "top_k(x, 8)"},
            lambda x: tuple(x.topk(8)),
            "k = Constant<value_ints=[8]>()\ny, at = TopK(x, k)",
            top_k,
            mistakes,
            other_torch={
                "stable sort": lambda x: tuple(
                    each[:, :8] for each in torch.sort(x, descending=True, stable=True)
                )
            },
            outputs=("y", "at"),
        )
    for data in ("bare", "normal"):
        yield Problem(
            f"gather {data}",
            dtype,
            {"x": tensor(data, 70000, 4), "at": "integers(i64[256], 0, 69999)"},
            "gather(x, at)",
            lambda x, at: x[at],
            "y = Gather(x, at)",
            gather,
            (SHORT_INDEX,),
        )
    for data, rows, count in (("bare", 256, 256), ("bare", 16, 2048), ("heavy tails", 64, 1024)):
        yield Problem(
            f"scatter-add {count} into {rows} {data}",
            dtype,
            {
                "x": tensor(data, rows, 8),
                "at": f"integers(i64[{count}, 8], 0, {rows - 1})",
                "updates": tensor(data, count, 8),
            },
            "scatter_elements(x, at, updates, reduction=add)",
            lambda x, at, updates: x.scatter_add(0, at, updates),
            'y = ScatterElements<reduction="add">(x, at, updates)',
            scatter_add,
            (LOST_ALL, LOST_ONE, LAST_TERM),
        )
