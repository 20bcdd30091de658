"""Under `narrow_sums` a lost term still fails, whatever the shapes, and no hint says otherwise."""

import numpy as np
import pytest

import opspec
from kernels import F32
from support import case_of

SUMS = {
    "square": ("a: bf16[512, 512]\n  b: bf16[512, 8]", "a @ b"),
    "tall": ("a: bf16[1024, 512]\n  b: bf16[512, 8]", "a @ b"),
    "one row": ("a: bf16[1, 4096]\n  b: bf16[4096, 8]", "a @ b"),
    "batched": ("a: bf16[4, 1024, 512]\n  b: bf16[4, 512, 2]", "a @ b"),
    "rows": ("a: bf16[1024, 1024]", "reduce_sum(a, 1)"),
    "all": ("a: bf16[300, 300]", "reduce_sum(a)"),
    "wide window": ("a: bf16[1, 32, 40, 40]\n  b: bf16[2, 32, 7, 7]", "conv(a, b)"),
    "weights": (
        "a: bf16[4, 2, 30, 30]\n  b: bf16[4, 2, 24, 24]",
        "conv_backward_weights(a, b, [2, 2, 7, 7])",
    ),
}


def pick_few(case):
    return next(each for each in case.datasets() if each.data_set == "few")


@pytest.mark.parametrize("kind", SUMS)
def test_few_terms_are_judged_exactly(kind):
    inputs, formula = SUMS[kind]
    few = pick_few(case_of(f"allow: [narrow_sums]\ninputs:\n  {inputs}\ngraph:\n  y: {formula}"))
    (y,) = few._oracle.get_criteria().expectations
    assert np.any(y.value) and not np.any(y.allowed)


@pytest.mark.parametrize("rows", [1, 512])
def test_a_last_term_that_only_the_last_row_loses_fails(rows):
    inputs = f"a: bf16[{rows}, 512]\n  b: bf16[512, 8]"
    few = pick_few(case_of(f"allow: [narrow_sums]\ninputs:\n  {inputs}\ngraph:\n  y: a @ b"))
    a, b = few.inputs.values()
    y = F32(a) @ F32(b)
    assert few.check({"y": y.astype(a.dtype)}).ok
    y[-1] = F32(a[-1, :-1]) @ F32(b[:-1])
    assert not few.check({"y": y.astype(a.dtype)}).ok


KERNELS = """
import opspec

def multiply(a, b):
    return (a.astype("f") @ b.astype("f")).astype(a.dtype)

def add_halves(a, b):
    return multiply(a[:, :128], b[:128]) + multiply(a[:, 128:], b[128:])

opspec.define_kernel("split", "product", add_halves)
opspec.define_kernel("lossy", "product", lambda a, b: multiply(a[:, :-1], b[:-1]))
"""


@pytest.mark.parametrize(("target", "is_hinted"), [("split", True), ("lossy", False)])
def test_a_run_hints_at_it_only_if_few_terms_pass(quick, target, is_hinted):
    quick.write("conftest.py", KERNELS)
    quick.write(
        "product.yaml", "inputs:\n  a: bf16[68, 256]\n  b: bf16[256, 64]\ngraph:\n  y: a @ b"
    )
    printed = quick.opspec("run", "product.yaml", "--target", target).output
    assert "1 wrong result" in printed
    assert ("would pass with --allow narrow_sums" in printed) == is_hinted


def test_a_check_hints_at_it_only_if_few_terms_pass():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    args = torch.randn(68, 256).bfloat16(), torch.randn(256, 64).bfloat16()

    def report(kernel):
        verdict = opspec.check(kernel, lambda a, b: a @ b, args)
        assert not verdict.ok
        return str(verdict)

    assert "would pass" in report(lambda a, b: a[:, :128] @ b[:128] + a[:, 128:] @ b[128:])
    assert "would pass" not in report(lambda a, b: a[:, :-1] @ b[:-1])
