"""Every call is watched: what it does to its inputs, and whether a second one is right too."""

import numpy as np
import pytest

import opspec
from opspec.backends import registry
from opspec.extension.kernels.registry import KERNELS
from opspec.harness.calls import LEAST_CALLS

ONE_SET = "inputs:\n  x: f32[64]\ngraph:\n  y: x + 1\n"
FIXED = ONE_SET.replace("f32[64]", "values(f32[3], [1, 2, 3])")
ACCUMULATES = """
func.func @f(%a: tensor<4x8xf32>, %b: tensor<8x4xf32>, %c: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %sum = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x4xf32>) outs(%c : tensor<4x4xf32>)
      -> tensor<4x4xf32>
  return %sum : tensor<4x4xf32>
}
"""
FAULTY = """
import opspec

def k(x):
    how, y = open("how").read(), x + 1
    if "write" in how:
        x[:] = 0
    return y.astype("d") if "dtype" in how else y[1:] if "shape" in how else y * ("zero" not in how)

opspec.define_kernel("mine", "a", k)
"""


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Gives the outcome of a kernel that runs in this process."""
    monkeypatch.setattr(registry, "_registered", {})

    def outcome(function, spec=ONE_SET, **options):
        (tmp_path / "a.yaml").write_text(spec)
        opspec.define_kernel("mine", "a", function)
        return opspec.load(tmp_path / "a.yaml").cases()[0].run("mine", **options)

    yield outcome
    KERNELS.clear()


def overwrite(x):
    x += 1
    return x


def test_an_outcome_is_true_only_for_a_pass(run):
    assert run(lambda x: x + 1)
    assert not run(lambda x: x)
    assert not any(opspec.Outcome(status, "spec") for status in ("compiled", "known_failure"))


@pytest.mark.parametrize(("spec", "distinct"), [(ONE_SET, 2), (FIXED, 1)])
def test_a_kernel_is_called_again_with_new_inputs_where_they_can_be_drawn(run, spec, distinct):
    calls = []
    assert run(lambda x: calls.append(x.tobytes()) or x + 1, spec)
    assert (len(calls), len(set(calls))) == (LEAST_CALLS, distinct)


@pytest.mark.parametrize(("spec", "words"), [(ONE_SET, "'redrawn'"), (FIXED, "on a second call")])
def test_a_kernel_that_is_right_only_once_fails(run, spec, words):
    sums = {}

    def accumulate(x):
        sums["y"] = sums.get("y", 0) + x + 1
        return sums["y"]

    outcome = run(accumulate, spec)
    assert outcome.status == "wrong_result" and words in outcome.message


def test_a_changed_input_fails_unless_that_is_allowed(run):
    outcome = run(overwrite)
    assert outcome.status == "wrong_result" and not outcome.verdict
    assert "wrote to its input x" in outcome.message and "--allow overwrite" in outcome.message
    for allowed in (
        run(overwrite, allow="overwrite"),
        run(overwrite, f"allow: [overwrite]\n{ONE_SET}"),
    ):
        assert allowed and "as the liberty overwrite allows" in allowed.message


def test_wrong_values_are_reported_first_and_no_liberty_is_offered(run):
    first, *_, last = run(lambda x: np.negative(x, out=x)).message.splitlines()
    assert "elements are wrong" in first and last.startswith("the kernel wrote to its input x")


def test_iree_writing_over_an_argument_fails_and_is_named_once_allowed(quick):
    quick.write("a.mlir", ACCUMULATES)
    ended = quick.opspec("run", "a.mlir")
    assert ended.status == 1 and "wrote to its input" in ended.output
    assert quick.opspec("export", "a.mlir", "--allow=overwrite", "-o", "out").status == 0
    for words in (["a.mlir", "--allow=overwrite"], ["out"]):
        ended = quick.opspec("run", *words)
        assert ended.status == 0 and "changed an input, as the liberty overwrite" in ended.output


@pytest.mark.parametrize(
    ("listed", "others"),
    [
        ("dtype", ["shape", "write"]),
        ("write", ["write zero"]),
        ("zero", ["write zero"]),
        ("write zero", ["dtype"]),
    ],
)
def test_a_new_entry_excuses_only_its_own_fault(quick, listed, others):
    def status(how):
        quick.write("how", how)
        return quick.opspec("run", "--target=mine", "--jobs=1").status

    quick.write("specs/a.yaml", ONE_SET)
    quick.write("conftest.py", FAULTY)
    assert status(listed) == 1
    assert quick.opspec("known-failures", "update", "--reason=why").status == 0
    assert [status(how) for how in (listed, *others)] == [0] + [1] * len(others)


def test_a_second_call_counts_only_in_the_same_process(quick):
    quick.write("specs/a.yaml", ONE_SET)
    quick.write("specs/known-failures.yaml", "failures: [{spec: a, target: todo, reason: why}]")
    quick.write(
        "conftest.py",
        """
        import opspec
        first = {}
        opspec.define_kernel("stale", "a", lambda x: first.setdefault(x.shape, x + 1))
        opspec.define_kernel("todo", "a", lambda x: 1 // 0)  # which ends the worker
        """,
    )
    assert "stale  1 wrong result" in quick.opspec("run", "--target=stale,todo", "--jobs=1").output


def test_bench_judges_a_call_after_the_timed_ones(quick):
    quick.write("specs/a.yaml", ONE_SET)
    kernel = "lambda x: calls.append(0) or (x + 1) * (len(calls) < 4)"
    quick.write(
        "conftest.py", f"import opspec\ncalls = []\nopspec.define_kernel('k', 'a', {kernel})"
    )
    ended = quick.opspec("bench", "specs", "--target=k", "--seconds=0.01", "--jobs=1")
    assert ended.status == 1 and "not timed: wrong result" in ended.output
