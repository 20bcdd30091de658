"""Kernels in NumPy, written as their authors write them, and with the mistakes that they make."""

import math

import numpy as np

F32 = np.float32


def sequential_sum(terms, dtype=F32):
    """Over the last axis."""
    return np.cumsum(terms.astype(dtype), -1, dtype)[..., -1]


def sum_in_lanes(terms, lanes):
    return sequential_sum(sequential_sum(terms.reshape(-1, lanes).T))


def tf32(values):
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(F32)


def layer_norm(x, scale=1, bias=0, epsilon=1e-5):
    wide = x.astype(F32)
    centred = wide - wide.mean(-1, keepdims=True)
    y = centred / np.sqrt(np.mean(centred**2, -1, keepdims=True) + F32(epsilon))
    return (y * F32(scale) + F32(bias)).astype(x.dtype)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def flash_attention(q, k, v, diagonal=None):
    """Rounds exp(s - max) for the second product, and divides last. `diagonal` makes it causal."""
    scores = F32(q) @ F32(k).swapaxes(-1, -2) * F32(q.shape[-1] ** -0.5)
    if diagonal is not None:
        scores = np.where(np.tri(*scores.shape[-2:], diagonal, bool), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return (F32(powers.astype(q.dtype)) @ F32(v) / powers.sum(-1, keepdims=True)).astype(q.dtype)


def gelu(x):
    curve = np.vectorize(math.erf, otypes=[F32])(F32(x) * F32(0.5**0.5))
    return (F32(x) * F32(0.5) * (1 + curve)).astype(x.dtype)


def transformer(case, peeking=None):
    """specs/models/transformer.yaml. In the block `peeking`, each token also sees the next."""
    weights, x = iter(case.constants.values()), case.inputs["x"]

    def dense(x):
        return (F32(x) @ F32(next(weights)) + F32(next(weights))).astype(x.dtype)

    def norm(x):
        return layer_norm(x, next(weights), next(weights))

    def heads(x):
        return dense(x).reshape(len(x), case.variables["H"], -1).swapaxes(0, 1)

    for block in range(12):
        n = norm(x)
        mixed = flash_attention(heads(n), heads(n), heads(n), int(block == peeking))
        x = x + dense(mixed.swapaxes(0, 1).reshape(x.shape))
        x = x + dense(gelu(dense(norm(x))))
    return norm(x)
