"""`define_kernel`: a user's function as a target."""

import ctypes
import re

import numpy as np
import pytest

import opspec
from opspec.backends import registry
from opspec.extension.kernels.registry import KERNELS
from support import needs_extra

SPEC = """
sweep:
  N: [37]
  T: [f32]
inputs:
  x: T[5, N]
constants:
  w: T[N]
graph:
  y: reduce_sum(x * w, 1)
"""
CONFTEST = """
import os
import numpy as np
import opspec

def right(x, w, N, T):
    assert (N, T) == (x.shape[1], "f32")
    return x @ w

def no_tail(x, w, N):
    whole = N // 8 * 8 or N
    return x[:, :whole] @ w[:whole]

def raises(x):
    raise ValueError("no such tile")

def writes(x, w):
    x *= w
    return x.sum(1)

for function in (right, no_tail, raises, writes):
    opspec.define_kernel(function.__name__, "dot", function)
opspec.define_kernel("aborts", "d*", lambda: os.abort())
opspec.define_kernel("other", "softmax", right)
"""


@pytest.fixture
def define(monkeypatch, tmp_path):
    """For kernels that run in this process."""
    monkeypatch.setattr(registry, "_registered", {})

    def outcome(function, spec=SPEC, **options):
        (tmp_path / "dot.yaml").write_text(spec)
        (case,) = opspec.load(tmp_path / "dot.yaml").cases()
        opspec.define_kernel("mine", "dot", function, **options)
        return case.run("mine")

    yield outcome
    KERNELS.clear()


def test_each_mistake_is_its_cases_failure(quick):
    quick.write("conftest.py", CONFTEST)
    quick.write("dot.yaml", SPEC)
    output = quick.opspec("run", "dot.yaml", "--target=right,raises,writes,aborts,other").output
    assert "3 failed, 1 passed, 1 skipped" in output
    assert re.search(r"conftest.py:14:1: the kernel raised ValueError: no such tile", output)
    assert "the kernel wrote to its input x" in output
    assert "killed by SIGABRT" in output
    assert re.search(r"other +1 unsupported", output)


def test_the_reducer_shrinks_shapes_and_the_variables_that_follow_them(quick):
    quick.write("conftest.py", CONFTEST)
    quick.write("dot.yaml", SPEC)
    assert quick.opspec("reduce", "dot.yaml", "--target=no_tail", "--jobs=1").status == 0
    reduced = (quick.path / "dot.reduced.yaml").read_text()
    extent = int(re.search(r"N: '?(\d+)", reduced)[1])
    assert 8 < extent < 37 and f"[1, {extent}]" in reduced and "reduce_sum" in reduced
    output = quick.opspec("run", "dot.reduced.yaml", "--target=no_tail").output
    assert "1 wrong result" in output


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, w: x * w, "y should be f32[5], and is f32[5, 37]"),
        (lambda x, w: x @ w.astype(float), "y should be f32[5], and is f64[5]"),
        (lambda x, w: None, "returned None in place of an array"),
        (lambda x, w: (x @ w, x), "the outputs are y, and it gave 2"),
        (lambda x, w: {"z": x @ w}, "returned ['z'], and the outputs are ['y']"),
        (lambda x, weight: x, "it takes 'weight', and the spec has x, w, N, T"),
        (lambda x, w: np.zeros(5, np.float32), "5 of 5 elements are wrong"),
    ],
)
def test_a_wrong_answer_says_why(define, function, cause):
    outcome = define(function)
    assert outcome.failed and cause in outcome.message


def test_outputs_may_come_by_name_and_arguments_all_together(define):
    assert define(lambda **given: {"y": given["x"] @ given["w"]}).status == "passed"


@needs_extra("torch")
def test_it_may_have_tensors(define):
    assert define(lambda x, w: x.mv(w), arrays="torch").status == "passed"
    assert "wrote to its input w" in define(lambda x, w: x @ w.neg_(), arrays="torch").message


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("cpu", "dot", abs), {}, "'cpu' is a compiler's target"),
        (("a,b", "dot", abs), {}, "a target's name is letters"),
        (("mine", "dot", 3), {}, "must be a function"),
        (("mine", "dot", abs), {"arrays": "jax"}, "arrays must be"),
        (("mine", "dot", abs), {"device": "cuda"}, "give arrays='torch'"),
    ],
)
def test_a_bad_definition_is_refused(arguments, options, message):
    with pytest.raises(opspec.OpspecError, match=message):
        opspec.define_kernel(*arguments, **options)


def test_its_target_is_listed(quick):
    quick.write("conftest.py", CONFTEST)
    assert "no_tail: runs on" in quick.opspec("targets").output


IN_PLACE = "inputs: {c: 'f32[8, 4]', x: 'f32[8, 4]'}\ngraph: {y: c + x}\nin_place: {y: c}\n"
ARRAYS = ["numpy", pytest.param("torch", marks=needs_extra("torch"))]


@pytest.mark.parametrize("arrays", ARRAYS)
def test_in_place_is_judged(define, arrays):
    assert define(lambda c, x: c.__iadd__(x), IN_PLACE, arrays=arrays).status == "passed"
    for wrong in (lambda c, x: c.__isub__(x), lambda c, x: c + x, lambda c, x: x.__iadd__(c)):
        assert define(wrong, IN_PLACE, arrays=arrays).status == "wrong_result"


def test_a_kernel_may_reshape_its_argument(define):
    def flattens(x, w):
        y, x.shape = x @ w, (-1,)
        return y

    assert define(flattens).status == "passed"


@pytest.mark.parametrize("arrays", ARRAYS)
@pytest.mark.parametrize("size", [3, 40, 300_000])
@pytest.mark.parametrize(
    ("dtype", "value"), [("f32", 0), ("bf16", 0), ("i64", 0), ("u8", 127), ("bool", "true")]
)
def test_an_element_that_is_never_written_fails(define, arrays, size, dtype, value):
    spec = f"inputs:\n  x: full({dtype}[{size}], {value})\ngraph:\n  y: flip(x, [0])\n"

    def all_but(missing):
        def kernel(x):
            y = np.empty_like(x) if arrays == "numpy" else x.new_empty(size)
            y[: size - missing] = x[: size - missing]
            return y

        return kernel

    # The first leaves right values in the memory that it frees.
    assert not define(all_but(0), spec, arrays=arrays).failed
    assert define(all_but(1), spec, arrays=arrays).status == "wrong_result"


def test_the_callers_memory_is_not_poisoned_afterwards(define):
    assert define(lambda: 1 / 0).status == "crash"
    assert not np.empty(64 << 20, np.uint8)[::4096].any()


DOUBLE = "inputs:\n  x: f32[4, 8]\ngraph:\n  y: x * 2\n"


def poke(array, index):
    """Writes a float where C code with a wrong index would."""
    start = array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()
    ctypes.c_float.from_address(start + 4 * index).value = 1.0


@pytest.mark.parametrize("arrays", ARRAYS)
@pytest.mark.parametrize(
    ("tensor", "index", "message"),
    [
        ("x", 32, "wrote 1 element past the end of x"),
        ("x", -1, "wrote 1 element before the start of x"),
        ("y", 32, "wrote 1 element past the end of y"),
    ],
)
def test_a_write_outside_a_tensor_fails(define, arrays, tensor, index, message):
    def kernel(x):
        y = np.empty_like(x) if arrays == "numpy" else x.new_empty(4, 8)
        y[:] = x * 2
        poke({"x": x, "y": y}[tensor], index)
        return y

    assert message in define(kernel, DOUBLE, arrays=arrays).message


def test_a_read_past_the_end_fails_though_it_is_multiplied_by_zero(define):
    def kernel(x):
        return x * 2 + 0 * ctypes.c_float.from_address(x.ctypes.data + x.nbytes).value

    assert define(kernel, DOUBLE).status == "wrong_result"


@pytest.mark.parametrize("key", [id, lambda x: x.ctypes.data, np.shape])
def test_a_result_that_is_cached_fails(define, key):
    cache = {}
    assert define(lambda x: cache.setdefault(key(x), x * 2), DOUBLE).status == "wrong_result"


def test_a_kernel_that_is_right_for_ten_calls_fails(define):
    results = []

    def kernel(x):
        results.append(x * 2 if len(results) < 10 else results[-1])
        return results[-1]

    assert define(kernel, DOUBLE).status == "wrong_result"


@needs_extra("torch")
def test_a_module_runs_with_the_specs_tensors_and_is_left_as_it_was(define):
    import torch

    spec = "inputs: {x: 'f32[5, 8]'}\nconstants: {w: 'f32[3, 8]', b: 'f32[3]'}\n"
    spec += "graph:\n  y: x @ transpose(w) + b\n"
    linear = torch.nn.Linear(8, 3)
    weight, values = linear.weight, linear.weight.detach().clone()
    assert define(linear, spec).status == "passed"
    assert linear.weight is weight and torch.equal(weight, values)
    assert define(torch.nn.Linear(8, 3, bias=False), spec).status == "wrong_result"
    assert (
        "no tensor for weight f32[4, 8], bias f32[4]" in define(torch.nn.Linear(8, 4), spec).message
    )


@needs_extra("torch")
def test_an_op_takes_the_tensors_in_order_and_is_guarded_inside(define):
    import torch

    @torch.library.custom_op("kernel_tests::into", mutates_args=["out"])
    def into(out: torch.Tensor, source: torch.Tensor) -> None:
        out.copy_(source * 2)

    @torch.library.custom_op("kernel_tests::overrun", mutates_args=())
    def overrun(source: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(source).copy_(source * 2)
        poke(y, 33)
        return y

    assert define(torch.ops.aten.mv).status == "passed"
    assert define(torch.ops.kernel_tests.into, DOUBLE).status == "passed"
    assert "past the end of y" in define(overrun, DOUBLE).message
