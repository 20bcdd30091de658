"""Triton kernels, right and with planted faults, and PyTorch's fused attention, by `opspec.check`.

python benchmarks/checks/gpu_kernels.py --jobs 16
"""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
import triton_kernels
from running import run_checks
from torch.nn.attention import SDPBackend, sdpa_kernel

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def rms_norm(x, w):
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def make_rms_norm(place, fault, is_backward=False):
    faults = ("", fault) if is_backward else (fault, "")
    x, w = torch.randn(67, 4096, **place)[:, :4000], torch.ones(4000, **place)

    def kernel(x, w):
        return triton_kernels.RMSNorm.apply(x, w, 1e-6, *faults)

    return (kernel, rms_norm, (x.requires_grad_(), w.requires_grad_())), {"grad": True}


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels, reduction="none")


def make_cross_entropy(place, fault):
    logits = torch.randn(19, 5120, **place)[:, :5003]
    labels = torch.randint(5003, (19,), device=place["device"])
    labels[::5] = -100
    return (partial(triton_kernels.cross_entropy, fault=fault), cross_entropy, (logits, labels)), {}


def paged_attention(q, keys, values, table, lengths):
    group = q.shape[1] // keys.shape[2]
    k, v = (x[table].flatten(1, 2).repeat_interleave(group, 2).float() for x in (keys, values))
    scores = torch.einsum("bhd,bthd->bht", q.float(), k) * q.shape[-1] ** -0.5
    is_hidden = torch.arange(k.shape[1], device=q.device) >= lengths[:, None, None]
    weights = scores.masked_fill(is_hidden, -torch.inf).softmax(-1)
    return torch.einsum("bht,bthd->bhd", weights, v).to(q.dtype)


def make_paged_attention(place, fault):
    keys, values = torch.randn(64, 2, 16, 2, 64, **place).unbind(1)
    table = torch.randperm(64, device=place["device"])[:48].view(3, 16)
    lengths = torch.tensor([250, 37, 129], device=place["device"])
    args = torch.randn(3, 4, 64, **place), keys, values, table, lengths
    return (partial(triton_kernels.paged_attention, fault=fault), paged_attention, args), {}


def write_out_attention(q, k, v, is_causal):
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    if is_causal:
        is_hidden = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(is_hidden, -torch.inf)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def make_attention(place, is_written_out, is_causal):
    def kernel(q, k, v, is_causal):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    reference = write_out_attention if is_written_out else F.scaled_dot_product_attention
    args = [torch.randn(1, 200, 2, 64, **place).transpose(1, 2).requires_grad_() for _ in "qkv"]
    return (kernel, reference, args, {"is_causal": is_causal}), {"grad": True}


def list_checks(device):
    makers = {
        "rms_norm": make_rms_norm,
        "rms_norm_backward": partial(make_rms_norm, is_backward=True),
        "cross_entropy": make_cross_entropy,
        "paged_attention": make_paged_attention,
    }
    places = {name: {"dtype": dtype, "device": device} for name, dtype in DTYPES.items()}
    checks = {}
    for dtype, written_out, causal in itertools.product(("bf16", "f16"), *[(False, True)] * 2):
        name = f"flash-{dtype}-{'written_out' if written_out else 'sdpa'}{'-causal' * causal}"
        checks[name] = partial(make_attention, places[dtype], written_out, causal), "passed"
    for name, dtype, fault in itertools.product(
        makers, ("f32", "bf16"), ("", *triton_kernels.FAULTS)
    ):
        if fault or name != "rms_norm_backward":
            make = partial(makers[name], places[dtype], fault)
            checks[f"{name}-{dtype}-{fault or 'right'}"] = (
                make,
                "wrong_result" if fault else "passed",
            )
    return checks


if __name__ == "__main__":
    run_checks(__doc__, list_checks)
