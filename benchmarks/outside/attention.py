"""Scaled dot-product attention."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from arithmetic import ACCUMULATOR, LAST_TERM, LAST_TILE, TRUNCATION, Arithmetic, if_narrow
from problem import Problem
from softmaxes import NO_MAXIMUM
from tensors import Array, beside, size, tensor
from torch.nn.functional import scaled_dot_product_attention

SEES_NEXT = "mask off by one: sees the next key"
MISSES_OWN = "mask off by one: misses its own key"
SHIFTED = "mask off by one: shifted along the keys"
SCALE = "wrong scale or constant: 1 / sqrt(E - 1)"
NOT_RESCALED = "wrong scale or constant: earlier tiles are not rescaled"
SCALED_FIRST = "online, with q scaled first"  # as IREE's own op computes it
ATTENTIONS = (  # mask, data, queries, keys, width
    ("plain", "bare", 64, 64, 64),
    ("plain", "outliers", 32, 256, 64),
    ("causal", "bare", 128, 128, 32),
    ("causal", "normal", 128, 128, 64),
    ("masked", "bare", 32, 96, 64),
    ("masked", "heavy tails", 32, 200, 32),
    ("plain", "bare", 4, 4096, 64),
    ("plain", "normal", 1, 4096, 128),
)


def visible(how: Arithmetic, scores: Array, mask: Array | None, causal: bool) -> Array:
    if causal:
        return np.tri(*scores.shape[-2:], {SEES_NEXT: 1, MISSES_OWN: -1}.get(how.way, 0), bool)
    if mask is None:
        return np.array(True)
    return np.roll(mask, 1, axis=-1) if how.way == SHIFTED else mask


def online(how: Arithmetic, scores: Array, v: Array) -> Array:
    """Flash attention: a tile of keys at a time, with the weights rounded for the matrix unit."""
    top, total, y = np.finfo(np.float32).min, np.float32(0), np.float32(0)
    for i in range(0, scores.shape[-1], 32):
        tile = scores[..., i : i + 32]
        last, top = top, np.maximum(top, tile.max(-1, keepdims=True))
        weights, shrink = np.exp(tile - top), np.exp(last - top)
        total = total * shrink + weights.sum(-1, keepdims=True)
        y = y if how.way == NOT_RESCALED else y * shrink
        y = y + how.narrow(weights) @ v[..., i : i + 32, :]
        y = how.narrow(y) if how.way == ACCUMULATOR else y
    return np.where(total == 0, 0, y / total)


def attention(
    how: Arithmetic, q: Array, k: Array, v: Array, mask: Array | None = None, *, causal: bool
) -> Array:
    first = how if how.way == "sequential" else how.doing("plain")
    scores = first.dot(q, k.swapaxes(-1, -2)) * (q.shape[-1] - (how.way == SCALE)) ** -0.5
    if how.way == SCALED_FIRST:
        factors = how.narrow(np.float32([q.shape[-1] ** -0.5, math.log2(math.e)]))
        scale = how.narrow(factors[0] * factors[1])
        scores = how.narrow(q * scale) @ k.swapaxes(-1, -2) * math.log(2)
    scores = np.where(visible(how, scores, mask, causal), scores, -np.inf)
    if how.way in ("online", SCALED_FIRST, NOT_RESCALED, ACCUMULATOR):
        return online(how, scores, v)
    top = how.terms(scores).max(-1, keepdims=True)
    weights = np.exp(scores if how.way == NO_MAXIMUM else scores - top)
    return np.where(top == -np.inf, 0, how.dot(weights, v) / how.sum(weights))


def unfused(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, -1) @ v


def problems(dtype: str) -> Iterator[Problem]:
    for mask, data, queries, keys, width in ATTENTIONS:
        causal = mask == "causal"
        inputs = {
            "q": tensor(data, 1, 2, queries, width),
            "k": tensor(beside(data), 1, 2, keys, width),
            "v": tensor(beside(data), 1, 2, keys, width),
            **({"mask": f"bool[{queries}, {keys}]"} if mask == "masked" else {}),
        }
        operands = ", ".join(inputs)
        yield Problem(
            f"attention {mask} {size(queries, keys, width)} {data}",
            dtype,
            inputs,
            f"attention({operands}, causal={str(causal).lower()})",
            partial(scaled_dot_product_attention, is_causal=causal),
            f"y = Attention<is_causal={int(causal)}>({operands})",
            partial(attention, causal=causal),
            (
                *(LAST_TERM, LAST_TILE, NO_MAXIMUM, SCALE, NOT_RESCALED),
                *if_narrow(dtype, ACCUMULATOR, TRUNCATION),
                *{"causal": (SEES_NEXT, MISSES_OWN), "masked": (SHIFTED,), "plain": ()}[mask],
            ),
            ("sequential", "online", SCALED_FIRST),
            {"unfused": unfused} if mask == "plain" else {},
            attends=True,
        )
