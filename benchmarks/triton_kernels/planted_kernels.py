"""Triton kernels, right and wrong. Needs a GPU.

opspec run benchmarks/triton_kernels --target right,no_tail_mask,f16_accumulator
"""

from functools import partial

import torch
import triton
import triton.language as tl

import opspec


@triton.jit
def softmax_rows(x, y, n, BLOCK: tl.constexpr, MASKS: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * n + columns, columns < n
    # The fault: lanes past the row's end count as zeros.
    row = tl.load(x + at, mask=inside, other=-float("inf") if MASKS else 0.0).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, powers / tl.sum(powers, 0), mask=inside)


@triton.jit
def matmul_tiles(a, b, y, m, n, k, TILE: tl.constexpr, MASKS: tl.constexpr, SUM: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), SUM)
    for start in range(0, k, TILE):
        steps = start + tl.arange(0, TILE)
        # The fault: the last tile wraps round to the first terms.
        inner = steps if MASKS else steps % k
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0.0)
        total += tl.dot(left, right).to(SUM)
    tl.store(y + rows * n + columns, total, (rows < m) & (columns < n))


def softmax(x, masks=True):
    y = torch.empty_like(x)
    softmax_rows[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]), masks)
    return y


def matmul(a, b, masks=True, total=tl.float32):
    (m, k), n = a.shape, b.shape[1]
    y = a.new_empty(m, n)
    matmul_tiles[triton.cdiv(m, 32), triton.cdiv(n, 32)](a, b, y, m, n, k, 32, masks, total)
    return y


define = partial(opspec.define_kernel, arrays="torch", device="cuda")
define("right", "softmax", softmax)
define("right", "matmul", matmul)
define("no_tail_mask", "softmax", partial(softmax, masks=False))
define("no_tail_mask", "matmul", partial(matmul, masks=False))
define("f16_accumulator", "matmul", partial(matmul, total=tl.float16))
