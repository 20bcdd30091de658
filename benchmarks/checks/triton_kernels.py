"""Triton kernels, each of which can have one planted fault.

`tail` drops the mask of a row's last block. `overrun` stores the rows by which the grid was rounded
up, and leaves every result right. `stride` takes a view to be contiguous. `accumulator` keeps a
running sum in bf16.
"""

import torch
import triton
import triton.language as tl

FAULTS = ("tail", "overrun", "stride", "accumulator")


def round_grid(rows):
    return triton.cdiv(rows, 4) * 4


@triton.jit
def keep_sum(total, FAULT: tl.constexpr):
    if FAULT == "accumulator":
        total = total.to(tl.bfloat16).to(tl.float32)
    return total


@triton.jit
def load_block(start, columns, n, other, FAULT: tl.constexpr):
    mask = (columns < n) | (FAULT == "tail")
    return tl.load(start + columns, mask=mask, other=other).to(tl.float32)


@triton.jit
def rms_forward(x, w, y, scales, rows, n, stride, eps, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row = tl.program_id(0)
    x += tl.minimum(row, rows - 1) * (n if FAULT == "stride" else stride)
    total = 0.0
    for start in range(0, n, BLOCK):
        block = load_block(x, start + tl.arange(0, BLOCK), n, 0.0, FAULT)
        total = keep_sum(total + tl.sum(block * block, 0), FAULT)
    scale = 1 / tl.sqrt(total / n + eps)
    tl.store(scales + row, scale, mask=row < rows)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        block = load_block(x, columns, n, 0.0, "") * scale * load_block(w, columns, n, 0.0, "")
        mask = (columns < n) & ((row < rows) | (FAULT == "overrun"))
        tl.store(y + row * n + columns, block, mask=mask)


@triton.jit
def rms_backward_x(x, w, dy, dx, scales, rows, n, stride, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row = tl.program_id(0)
    read = tl.minimum(row, rows - 1)
    x, dy = x + read * (n if FAULT == "stride" else stride), dy + read * n
    scale, total = tl.load(scales + read), 0.0
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scaled = load_block(dy, columns, n, 0.0, FAULT) * load_block(w, columns, n, 0.0, FAULT)
        total += tl.sum(scaled * load_block(x, columns, n, 0.0, FAULT), 0)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scaled = load_block(dy, columns, n, 0.0, "") * load_block(w, columns, n, 0.0, "")
        block = scale * (scaled - load_block(x, columns, n, 0.0, "") * scale * scale * total / n)
        mask = (columns < n) & ((row < rows) | (FAULT == "overrun"))
        tl.store(dx + row * n + columns, block, mask=mask)


@triton.jit
def rms_backward_w(x, dy, dw, scales, rows, n, stride, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(rows):
        normed = load_block(x + row * stride, columns, n, 0.0, "") * tl.load(scales + row)
        total = keep_sum(total + normed * load_block(dy + row * n, columns, n, 0.0, ""), FAULT)
    tl.store(dw + columns, total, mask=columns < n)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w, eps, forward_fault, backward_fault):
        rows, n = x.shape
        y, scales = x.new_empty(rows, n), x.new_empty(rows, dtype=torch.float32)
        grid = (round_grid(rows),)
        rms_forward[grid](x, w, y, scales, rows, n, x.stride(0), eps, 128, forward_fault)
        context.save_for_backward(x, w, scales)
        context.fault = backward_fault
        return y

    @staticmethod
    def backward(context, dy):
        (x, w, scales), dy = context.saved_tensors, dy.contiguous()
        rows, n = x.shape
        dx, dw, rest = torch.empty_like(dy), torch.empty_like(w), (128, context.fault)
        rms_backward_x[(round_grid(rows),)](x, w, dy, dx, scales, rows, n, x.stride(0), *rest)
        rms_backward_w[(triton.cdiv(n, 128),)](x, dy, dw, scales, rows, n, x.stride(0), *rest)
        return dx, dw, None, None, None


@triton.jit
def cross_entropy_rows(
    x, labels, losses, rows, n, stride, BLOCK: tl.constexpr, FAULT: tl.constexpr
):
    row = tl.program_id(0)
    read = tl.minimum(row, rows - 1)
    x += read * (n if FAULT == "stride" else stride)
    top, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        block = load_block(x, start + tl.arange(0, BLOCK), n, -float("inf"), FAULT)
        higher = tl.maximum(top, tl.max(block, 0))
        total = keep_sum(total * tl.exp(top - higher) + tl.sum(tl.exp(block - higher), 0), FAULT)
        top = higher
    label = tl.load(labels + read)
    chosen = tl.load(x + tl.maximum(label, 0)).to(tl.float32)
    loss = tl.where(label < 0, 0.0, top - chosen + tl.log(total))
    tl.store(losses + row, loss, mask=(row < rows) | (FAULT == "overrun"))


def cross_entropy(logits, labels, fault=""):
    rows, n = logits.shape
    losses = logits.new_empty(rows, dtype=torch.float32)
    grid = (round_grid(rows),)
    cross_entropy_rows[grid](logits, labels, losses, rows, n, logits.stride(0), 256, fault)
    return losses


@triton.jit
def attend_to_pages(
    q, keys, values, table, lengths, out, batch, heads, kv_heads, width, page_stride, scale,
    PAGE: tl.constexpr, D: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    sequence, head = tl.program_id(0), tl.program_id(1)
    read, slots, dims = tl.minimum(sequence, batch - 1), tl.arange(0, PAGE), tl.arange(0, D)
    query = tl.load(q + (read * heads + head) * D + dims).to(tl.float32)
    length, stride = (
        tl.load(lengths + read),
        PAGE * kv_heads * D if FAULT == "stride" else page_stride,
    )
    inside = (slots[:, None] * kv_heads + head // (heads // kv_heads)) * D + dims[None, :]
    top, total, mixed = -float("inf"), 0.0, tl.zeros([D], tl.float32)
    for page in range(0, tl.cdiv(length, PAGE)):
        at = tl.load(table + read * width + page) * stride + inside
        scores = tl.sum(tl.load(keys + at).to(tl.float32) * query[None, :], 1) * scale
        is_seen = (page * PAGE + slots < length) | (FAULT == "tail")
        scores = tl.where(is_seen, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 0))
        weights, decay = tl.exp(scores - higher), tl.exp(top - higher)
        part = tl.sum(weights[:, None] * tl.load(values + at).to(tl.float32), 0)
        mixed = keep_sum(mixed * decay + part, FAULT)
        top, total = higher, total * decay + tl.sum(weights, 0)
    mask = (dims < D) & ((sequence < batch) | (FAULT == "overrun"))
    tl.store(out + (sequence * heads + head) * D + dims, mixed / total, mask=mask)


def paged_attention(q, keys, values, table, lengths, fault=""):
    """One new token for each sequence. The caches are [pages, tokens, heads, features]."""
    (batch, heads, d), (_, page, kv_heads, _) = q.shape, keys.shape
    out = torch.empty_like(q)
    sizes = batch, heads, kv_heads, table.shape[1], keys.stride(0)
    attend_to_pages[round_grid(batch), heads](
        q, keys, values, table, lengths, out, *sizes, d**-0.5, page, d, fault
    )
    return out
