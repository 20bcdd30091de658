"""What only an NVIDIA GPU can show."""

import pytest

import opspec
from support import is_wrong

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="no NVIDIA GPU")
KERNELS = """
import opspec
import torch

def partial(x):
    y = torch.empty_like(x)
    y[:3] = x[:3] * 2
    return y

opspec.define_kernel("right", "double", lambda x: x * 2, arrays="torch", device="cuda")
opspec.define_kernel("partial", "double", partial, arrays="torch", device="cuda")
"""


def draw(*shape):
    return torch.randn(shape, device="cuda")


def test_work_on_another_stream_is_waited_for():
    stream = torch.cuda.Stream()

    def make_kernel(finish):
        def kernel(x):
            y = torch.empty_like(x)
            with torch.cuda.stream(stream):
                torch.cuda._sleep(20_000_000)
                torch.mul(x, 2, out=y)
                finish(x)
            return y

        return kernel

    assert opspec.check(make_kernel(id), lambda x: x * 2, (draw(64),)).ok
    assert is_wrong(make_kernel(torch.Tensor.zero_), lambda x: x * 2, (draw(64),))


def test_memory_that_is_not_written_is_poisoned():
    def kernel(x):
        y = torch.empty_like(x)
        y[:-1] = 0
        return y

    assert is_wrong(kernel, lambda x: x * 0, (draw(64),))


def test_tf32_is_inherited_only_where_eager_takes_it():
    def in_tf32(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    args = draw(128, 256), draw(256, 128)
    assert 'allow="tf32"' in str(opspec.check(in_tf32, torch.matmul, args))
    assert not torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        verdict = opspec.check(in_tf32, torch.matmul, args)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert verdict.ok and "needs tf32 in matmul," in str(verdict)


def test_a_result_on_another_device_fails():
    assert "on cpu" in str(opspec.check(lambda x: x.cpu() * 2, lambda x: x * 2, (draw(8),)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_cudnn_matches_itself_in_training(dtype):
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.SiLU()).to("cuda", dtype)
    opspec.assert_matches(model, model, (draw(4, 16, 10, 10).to(dtype),), grad=True)


def test_autocast_holds_for_both():
    model = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.LayerNorm(32)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        opspec.assert_matches(model, model, (draw(8, 32),), grad=True)


def test_a_recurrent_layer_may_flatten_its_weights():
    model = nn.LSTM(8, 8).cuda()
    opspec.assert_matches(model, model, (draw(3, 2, 8),))


def test_probabilities_stay_probabilities():
    def loss(x, target):
        return nn.functional.binary_cross_entropy(x.sigmoid(), target, reduction="none")

    opspec.assert_matches(loss, loss, (draw(64), draw(64).sigmoid()))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_module_matches(mode):
    model = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.LayerNorm(32)).cuda()
    opspec.assert_matches(torch.compile(model, mode=mode), model, (draw(8, 32),), grad=True)


def test_a_specs_kernel_is_guarded_on_the_device(quick):
    quick.write("double.yaml", "inputs:\n  x: bf16[4, 8]\ngraph:\n  y: x * 2\n")
    quick.write("conftest.py", KERNELS)
    output = quick.opspec("run", "double.yaml", "--target=right,partial").output
    assert "1 failed, 1 passed" in output and "8 of 32 elements are wrong" in output
