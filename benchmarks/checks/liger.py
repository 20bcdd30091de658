"""Liger-Kernel's Triton kernels against eager PyTorch, forward and backward.

pip install liger-kernel && python benchmarks/checks/liger.py --jobs 16

Several of them write gradients into their inputs by design, so each has the liberty `overwrite`.
"""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from liger_kernel import ops, transformers
from liger_kernel.transformers.group_norm import LigerGroupNorm
from running import run_checks
from torch import nn


class RMSNorm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * wide.to(x.dtype)


def rotate(q, k, cos, sin):
    def turn(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return turn(q), turn(k)


def double_angles(function):
    """The kernel reads only the first half of each table, which models repeat."""
    return lambda q, k, cos, sin: function(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))


def list_problems(place):
    def draw(*shape):
        return torch.randn(shape, **place).requires_grad_()

    labels = torch.randint(1000, (24,), device=place["device"])
    labels[::7] = -100
    angles = torch.rand(1, 10, 16, **place) * 6
    return {
        "rms_norm": (transformers.LigerRMSNorm(500), RMSNorm(500), [draw(3, 8, 500)]),
        "layer_norm": (
            transformers.LigerLayerNorm(500, 1e-5, bias=True),
            nn.LayerNorm(500),
            [draw(24, 500)],
        ),
        "group_norm": (
            LigerGroupNorm(8, 2, 1e-5, bias=True),
            nn.GroupNorm(2, 8),
            [draw(3, 8, 50)],
        ),
        "swiglu": (
            ops.LigerSiLUMulFunction.apply,
            lambda a, b: F.silu(a) * b,
            [draw(24, 500), draw(24, 500)],
        ),
        "geglu": (
            ops.LigerGELUMulFunction.apply,
            lambda a, b: F.gelu(a, approximate="tanh") * b,
            [draw(24, 500), draw(24, 500)],
        ),
        "softmax": (transformers.LigerSoftmax(), nn.Softmax(-1), [draw(24, 500)]),
        "rope": (
            double_angles(transformers.liger_rotary_pos_emb),
            double_angles(rotate),
            [draw(2, 4, 10, 32), draw(2, 2, 10, 32), angles.cos(), angles.sin()],
        ),
        "cross_entropy": (
            transformers.LigerCrossEntropyLoss(reduction="none"),
            nn.CrossEntropyLoss(reduction="none"),
            [draw(24, 1000), labels],
        ),
        "linear_cross_entropy": (
            transformers.LigerFusedLinearCrossEntropyLoss(),
            lambda w, x, labels: F.cross_entropy((x @ w.T).float(), labels),
            [draw(1000, 64), draw(24, 64), labels],
        ),
    }


def make_check(device, name, dtype):
    place = {"device": device, "dtype": dtype}
    *functions, args = list_problems(place)[name]
    functions = [each.to(**place) if isinstance(each, nn.Module) else each for each in functions]
    return (*functions, args), {"grad": True, "allow": "overwrite"}


def list_checks(device):
    dtypes = {"f32": torch.float32, "bf16": torch.bfloat16}
    return {
        f"{name}-{dtype}": (partial(make_check, device, name, dtypes[dtype]), "passed")
        for name, dtype in itertools.product(list_problems({"device": "cpu"}), dtypes)
    }


if __name__ == "__main__":
    run_checks(__doc__, list_checks)
