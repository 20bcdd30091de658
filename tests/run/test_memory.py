"""The estimate of memory. benchmarks/memory.py sets it beside the peaks of whole runs."""

import tracemalloc

import numpy as np
import pytest

import opspec
from opspec.reference import blocks
from opspec.run.memory import estimate_memory

CHAIN = """\
func.func @main(%x: TYPE) -> TYPE {
  %w = arith.constant dense<2.0> : TYPE
  %v = arith.negf %w : TYPE
  %a = arith.mulf %x, %v : TYPE
  %b = math.exp %a : TYPE
  %c = math.tanh %b : TYPE
  %y = arith.addf %c, %LAST : TYPE
  return %y : TYPE
}""".replace("TYPE", "tensor<1000xf32>")


def load(path, text):
    path.write_text(text)
    return opspec.load(path).cases()[0]


@pytest.mark.parametrize(
    "graph",
    ["x * 2 + 1", "softmax(x)", "relu(relu(x @ w) @ w) @ w", "grad(softmax(x @ w), x, x)"],
)
def test_it_is_above_what_the_report_of_a_wrong_result_takes(tmp_path, graph):
    text = f"inputs:\n  x: f16[256, 128]\nconstants:\n  w: f16[128, 128]\ngraph:\n  y: {graph}\n"
    case = load(tmp_path / "a.yaml", text)
    estimate = estimate_memory(case._program)
    blocks._raise_trim_threshold()  # once in a process, it asks for pages that it never touches
    tracemalloc.start()
    try:
        assert not case.check({"y": np.full((256, 128), 9, np.float16)}).ok
        assert tracemalloc.get_traced_memory()[1] < estimate
    finally:
        tracemalloc.stop()


def test_a_billion_bf16_weights_fit_in_24_gib(tmp_path):
    layers = range(60)
    weights = "".join(f"  w{n}: bf16[4096, 4096]\n" for n in layers)
    graph = "".join(f"  x{n + 1}: tanh(x{n} @ transpose(w{n}))\n" for n in layers)
    text = f"inputs:\n  x0: bf16[32, 4096]\nconstants:\n{weights}graph:\n{graph}"
    assert 2 << 31 < estimate_memory(load(tmp_path / "a.yaml", text)._program) < 24 << 30


@pytest.mark.parametrize(("last", "tensors"), [("x", 2), ("a", 3)])
def test_it_counts_the_tensors_that_mlir_needs_at_one_time(tmp_path, last, tensors):
    case = load(tmp_path / "a.mlir", CHAIN.replace("LAST", last))
    assert case._program.mlir_file.most_live == 1000 * tensors
