"""Attention's second result passes as flash kernels compute it, and has its gradient."""

import numpy as np
import pytest

from gradient_checks import disagreement_with_differences
from kernels import F32, flash_attention
from support import case_of, program_of

LOG2_E = F32(np.log2(np.e))


def find_lse_in_base_2(q, k, scales_q):
    factor = F32(q.shape[-1] ** -0.5) * LOG2_E
    scaled = F32((F32(q) * factor).astype(q.dtype))
    scores = scaled @ F32(k).mT if scales_q else F32(q) @ F32(k).mT * factor
    top = scores.max(-1)
    return top + np.log2(np.exp2(scores - top[..., None]).sum(-1))


@pytest.mark.parametrize("scales_q", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_flash_kernel_passes_unless_it_keeps_base_2_or_loses_a_key(dtype, scales_q):
    given = case_of(f"""
        inputs: {dict.fromkeys("qkv", f"{dtype}[2, 40, 24]")}
        graph:
          y, lse: attention(q, k, v, return_lse=true)
        """)
    for case in reversed(given.datasets()):
        q, k, v = case.inputs.values()
        y, lse = flash_attention(q, k, v), find_lse_in_base_2(q, k, scales_q)
        verdict = case.check({"y": y, "lse": lse / LOG2_E})
        assert verdict.ok, f"{case}: {verdict}"
    for wrong in (lse, find_lse_in_base_2(q, k[:, 1:], scales_q) / LOG2_E):
        assert given.check({"y": y, "lse": wrong}).status == "wrong_result"


@pytest.mark.parametrize("z", ["lse", "y * lse[..., None]"])
def test_the_gradient_agrees_with_finite_differences(z):
    program = program_of(f"""
        inputs: {{q: 'f64[4, 3, 2]', k: 'f64[2, 5, 2]', v: 'f64[3, 2, 5, 2]', m: 'f64[3, 5]'}}
        graph:
          y, lse: attention(q, k, v, m, causal=true, softcap=2, return_lse=true)
          z: {z}
        """)
    assert not disagreement_with_differences(program)
