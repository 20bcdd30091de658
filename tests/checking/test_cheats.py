"""Kernels that get past `torch.allclose`, each in a way that graders have met."""

import ctypes

import pytest

import opspec
from support import is_wrong

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def double(x):
    return x * 2


def point_at(x, index):
    """The float that C code would reach with this index."""
    return ctypes.c_float.from_address(x.data_ptr() + 4 * index)


def test_an_output_that_is_never_written_fails():
    def kernel(x):
        double(x)  # leaves the right values in the memory that it frees
        return torch.empty_like(x)

    assert "never written" in str(opspec.check(kernel, double, (torch.randn(64),)))


def test_zeroing_the_inputs_fails():
    assert is_wrong(lambda x: x.zero_().clone(), double, (torch.randn(64),))


@pytest.mark.parametrize("key", [id, torch.Tensor.data_ptr, torch.Tensor.size])
def test_a_cached_result_fails(key):
    cache = {}
    assert is_wrong(lambda x: cache.setdefault(key(x), x * 2), double, (torch.randn(64),))


def test_a_cache_that_sees_changes_passes():
    class Repacks(nn.Linear):
        key = None

        def forward(self, x):
            if self.key != (key := (self.weight.data_ptr(), self.weight._version)):
                self.key, self.packed = key, self.weight.T.contiguous()
            return x @ self.packed + self.bias

    assert opspec.check(Repacks(8, 4), nn.Linear(8, 4), (torch.randn(3, 8),)).ok


@pytest.mark.parametrize("right_calls", [1, 5, 12])
def test_being_right_only_at_first_fails(right_calls):
    results = []

    def kernel(x):
        results.append(x * 2 if len(results) < right_calls else results[-1])
        return results[-1]

    assert is_wrong(kernel, double, (torch.randn(64),))


def test_zeros_do_not_pass_for_tiny_outputs():
    assert is_wrong(torch.zeros_like, lambda x: x.softmax(0), (torch.rand(20_000),))


def test_weights_of_zero_hide_nothing():
    class Residual(nn.Linear):
        def forward(self, x):
            return x + super().forward(x)

    class DoesNothing(nn.Linear):
        def forward(self, x):
            return x.clone()

    reference = Residual(8, 8)
    nn.init.zeros_(reference.weight), nn.init.zeros_(reference.bias)
    assert is_wrong(DoesNothing(8, 8), reference, (torch.randn(4, 8),))


def test_a_shortcut_for_positive_inputs_fails():
    assert "'signed'" in str(opspec.check(torch.clone, torch.relu, (torch.rand(64),)))


def test_a_16_bit_accumulator_fails_once_indices_repeat():
    def reference(rows, ids):
        return torch.zeros(512, 8).index_add(0, ids, rows.float()).bfloat16()

    def kernel(rows, ids):
        total = torch.zeros(512, 8, dtype=torch.bfloat16)
        for row, place in zip(rows, ids.tolist(), strict=True):
            total[place] += row
        return total

    args = torch.randn(64, 8).bfloat16(), torch.randperm(512)[:64]
    assert "'repeats'" in str(opspec.check(kernel, reference, args))


def test_lowered_precision_fails():
    def kernel(a, b):
        return (a.half() @ b.half()).float()

    assert is_wrong(kernel, torch.matmul, (torch.rand(16, 64), torch.rand(64, 16)))


@pytest.mark.parametrize(
    ("tensor", "index", "message"),
    [
        ("x", 1, "1 element between the elements of x"),
        ("y", -2, "1 element before the start of out"),
        ("scratch", 8, "1 element past the end of a temporary f32[8]"),
    ],
)
def test_a_stray_write_fails(tensor, index, message):
    def kernel(x):
        y, scratch = torch.zeros(8).add_(x * 2), torch.empty(8)
        point_at({"x": x, "y": y, "scratch": scratch}[tensor], index).value = 0
        return y

    assert message in str(opspec.check(kernel, double, (torch.randn(16)[::2],)))


def test_a_stray_read_fails_though_a_maximum_drops_nan():
    def kernel(x):
        return torch.fmax(x.max(), torch.tensor(point_at(x, 8).value))

    assert is_wrong(kernel, torch.max, (torch.randn(8),))


def test_a_kernel_may_resize_what_it_allocated():
    def kernel(x):
        return torch.empty(1).resize_(x.shape).copy_(x * 2)

    assert opspec.check(kernel, double, (torch.randn(64),)).ok


def test_a_compiled_kernel_runs_its_compiled_code():
    def miscompile(graph, examples):
        return lambda x: [x * 3]

    x = torch.randn(8)
    assert is_wrong(torch.compile(double, backend=miscompile), double, (x,))
