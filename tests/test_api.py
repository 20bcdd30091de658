import ml_dtypes
import numpy as np
import pytest

import opspec
from faulty import CPU
from opspec.backends.protocol import CallResult, Executable
from opspec.run.options import Options
from opspec.run.target_run import DataSetCheck, TargetRun
from support import case_of, needs_extra

SPEC = """
sweep:
  T: [bf16, f32]
let:
  n: 2 * 8
inputs:
  x: T[4, n]
constants:
  w: T[n, 3]
graph:
  y: relu(x @ w)
"""


def test_the_api_judges_any_implementation(tmp_path):
    (tmp_path / "layer.yaml").write_text(SPEC)
    case, _ = opspec.load(tmp_path / "layer.yaml").cases()
    assert (case.id, case.variables) == ("layer[bf16]", {"T": "bf16", "n": 16})
    x, w = case.inputs["x"], case.constants["w"]
    assert x.dtype == w.dtype == case.expected["y"].dtype == ml_dtypes.bfloat16
    y = np.maximum(x.astype(np.float32) @ w.astype(np.float32), 0)
    assert case.check({"y": y}).ok and case.check({"y": y.astype(x.dtype)}).ok
    verdict = case.check({"y": y * 0})
    assert not verdict and "each is zero" in str(verdict)
    assert "linalg.matmul" in case.mlir()
    assert case.run("cpu").status == "passed"


def test_a_kernel_that_works_in_place_changes_nothing():
    case = case_of("inputs:\n  x: f32[5]\ngraph:\n  y: x * 2\n")
    x = case.inputs["x"]
    x *= 2
    assert case.check({"y": x}).ok


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({}, "needs a dict with the outputs ['y']"),
        (np.zeros((4, 3)), "got ndarray"),
        ({"y": np.zeros((1, 3), np.float32)}, "y should be bf16[4, 3], got f32[1, 3]"),
        ({"y": np.zeros((4, 3), np.uint16)}, "got u16[4, 3]"),
    ],
)
def test_outputs_of_the_wrong_form_fail(outputs, words):
    verdict = case_of(SPEC).check(outputs)
    assert not verdict.ok and words in str(verdict)


def test_twice_demands_equal_bits():
    case = case_of("inputs:\n  x: uniform(f32[5], 1, 2)\ngraph:\n  y: exp(x)\n")
    right = case.expected["y"]

    class Wavering(Executable):
        def __init__(self):
            self.results = [right, np.nextafter(right, 9)]

        def call(self, inputs, fresh=False):
            return CallResult([self.results.pop()], inputs)

    def outcome(twice):
        execution = TargetRun(CPU, Options(twice=twice), Wavering)
        exam = DataSetCheck("given", dict, ["y"], lambda outputs, *_: case.check(outputs))
        execution.take(exam)
        return execution.finish(exam, int)

    once, twice = outcome(False), outcome(True)
    assert (once.status, twice.status) == ("passed", "wrong_result")
    assert "5 of 5 elements differ between two runs" in twice.message


@needs_extra("torch")
def test_check_takes_tensors_in_bf16(tmp_path):
    import torch

    (tmp_path / "a.yaml").write_text("inputs:\n  x: bf16[4, 8]\ngraph:\n  y: transpose(x) * 3\n")
    (case,) = opspec.load(tmp_path / "a.yaml").cases()
    x = torch.tensor(case.inputs["x"].astype("f4"), dtype=torch.bfloat16, requires_grad=True)
    assert case.check({"y": x.T * 3}).ok
    assert case.check({"y": x.T * 4}).status == "wrong_result"
