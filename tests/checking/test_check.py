"""`opspec.check`: what passes, what the report says, and what the caller keeps."""

import collections
import random
import types

import numpy as np
import pytest

import opspec
from opspec.result.findings import EagerIsWrong, Inherited
from support import is_wrong

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class RMSNorm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * wide.to(x.dtype)


class Scale(torch.autograd.Function):
    """Triples x, with the backward that it is given."""

    @staticmethod
    def forward(context, x, backward):
        context.rule = backward
        return x * 3

    @staticmethod
    def backward(context, dy):
        return context.rule(dy), None


def triple(x):
    return x * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_fused_norm_matches_one_that_is_written_out(dtype):
    x = torch.randn(8, 64, dtype=dtype, requires_grad=True)
    fused, reference = nn.RMSNorm(64, 1e-6).to(dtype), RMSNorm(64).to(dtype)
    opspec.assert_matches(fused, reference, (x,), grad=True)


def test_a_failure_has_the_line_the_elements_and_the_next_step():
    with pytest.raises(AssertionError) as raised:
        opspec.assert_matches(lambda x: x * 3.01, triple, (torch.randn(4, 8),))
    line = triple.__code__.co_firstlineno + 1
    assert f"test_check.py:{line}:1: out f32[4, 8]: 32 of 32 elements are wrong" in str(
        raised.value
    )
    assert "opspec.trace(reference, args).save(" in str(raised.value)


def test_arguments_and_results_may_be_nested():
    def reference(xs, scale, bias=None, *, extra):
        return {"sum": xs[0] + xs[1] * scale, "rest": (extra["z"].abs(), None, 2)}

    def swapped(xs, scale, bias=None, *, extra):
        return reference(xs[::-1], scale, extra=extra)

    args, kwargs = ([torch.randn(8), torch.randn(8)], 0.5, None), {"extra": {"z": torch.randn(3)}}
    assert opspec.check(reference, reference, args, kwargs).ok
    assert "out_sum f32[8]" in str(opspec.check(swapped, reference, args, kwargs))


class Lazy(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: (x.double(), 2), "out_0 should be f32[4], and is f64[4]"),
        (lambda x: (x[None], 2), "out_0 should be f32[4], and is f32[1, 4]"),
        (lambda x: x, "returned a Tensor as out, where the reference returns a sequence of 2"),
        (lambda x: (x, 3), "returned 3 as out[1], where the reference returns 2"),
        (lambda x: (x.numpy(), 2), "returned a ndarray as out[0]"),
        (lambda x: (x.as_subclass(Lazy), 2), "returned a Lazy, a subclass of Tensor"),
        (lambda x: (x.to("meta"), 2), "no dense values"),
        (lambda x: 1 / 0, "the kernel raised ZeroDivisionError"),
        (lambda x: exit(0), "the kernel raised SystemExit"),
    ],
)
def test_a_kernel_that_returns_something_else_fails(kernel, message):
    verdict = opspec.check(kernel, lambda x: (x + 0, 2), (torch.randn(4),))
    assert not verdict and message in str(verdict)


def test_a_tuple_does_for_a_named_one_and_a_mapping_may_have_another_order():
    x = torch.randn(4, 8)
    assert opspec.check(lambda x: tuple(x.max(1)), lambda x: x.max(1), (x,), data="given").ok

    def kernel(x):
        return collections.OrderedDict(b=-x, a=x + 1)

    assert opspec.check(kernel, lambda x: {"a": x + 1, "b": -x}, (x,)).ok


def test_views_keep_their_strides_and_offsets_and_still_share_memory():
    base, seen = torch.randn(6, 10), set()
    args = base[1:5, 2:6], base.T[2:6, 1:5], base[0, :4].expand(4, 4)

    def describe(a, b, c):
        return *((x.stride(), x.storage_offset()) for x in (a, b, c)), b.data_ptr() - a.data_ptr()

    def kernel(a, b, c):
        seen.add(describe(a, b, c))
        return a * b + c

    assert opspec.check(kernel, lambda a, b, c: a * b + c, args).ok
    assert seen == {describe(*args)}
    assert is_wrong(lambda x: x.as_strided((4, 4), (4, 1)) * 3, triple, args[:1])


def test_arguments_must_change_as_the_reference_changes_them():
    def reference(total, x):
        total.add_(x)

    def also_x(total, x):
        total.add_(x)
        x.zero_()

    args = torch.randn(8), torch.randn(8)
    assert opspec.check(reference, reference, args).ok
    assert "new_total f32[8]" in str(opspec.check(lambda total, x: None, reference, args))
    assert "wrote to its input x" in str(opspec.check(also_x, reference, args))
    assert "wrote to its input x" in str(
        opspec.check(lambda x: x.t_().T * 3, triple, (torch.ones(2, 3),))
    )


def test_gradients_are_judged():
    x = torch.randn(4, 8, requires_grad=True)

    def check(backward, **options):
        return opspec.check(lambda x: Scale.apply(x, backward), triple, (x,), grad=True, **options)

    assert check(lambda dy: dy * 3).ok
    line = triple.__code__.co_firstlineno + 1
    assert f"test_check.py:{line}:1: grad_x f32[4, 8]" in str(
        check(lambda dy: torch.full_like(dy, 3))
    )
    assert "gave no gradient for x" in str(check(lambda dy: None))
    overwrites = str(check(lambda dy: dy.mul_(3)))
    assert "the gradient that its backward got" in overwrites and 'allow="overwrite"' in overwrites
    assert check(lambda dy: dy.mul_(3), allow="overwrite").ok
    assert "no backward" in str(opspec.check(lambda x: x.detach() * 3, triple, (x,), grad=True))


def test_a_checkpointed_kernel_has_its_gradient():
    def kernel(x):
        return torch.utils.checkpoint.checkpoint(triple, x, use_reentrant=True)

    assert opspec.check(kernel, triple, (torch.randn(8, requires_grad=True),), grad=True).ok


def test_parameters_are_matched_by_name_or_else_by_order_and_shape():
    class Renamed(nn.Module):
        def __init__(self, size=4):
            super().__init__()
            self.b, self.w = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(4, 8))

        def forward(self, x):
            return x @ self.w.T + self.b

    x = torch.randn(3, 8)
    assert opspec.check(Renamed(), nn.Linear(8, 4), (x,), grad=True, data="given").ok
    with pytest.raises(opspec.OpspecError, match=r"kernel: b f32\[5\]\n.*reference: bias f32\[4\]"):
        opspec.check(Renamed(5), nn.Linear(8, 4), (x,))


def test_tied_weights_have_one_gradient():
    def build(is_tied=True):
        model = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 6, bias=False))
        model[1].weight = model[0].weight if is_tied else model[1].weight
        return model

    ids = torch.tensor([1, 5, 2])
    assert opspec.check(build(), build(), (ids,), grad=True).ok
    with pytest.raises(opspec.OpspecError, match=r"only in the kernel: 1\.weight"):
        opspec.check(build(is_tied=False), build(), (ids,))


def test_a_function_has_the_parameters_of_the_modules_that_it_uses():
    norm, x = RMSNorm(8), torch.randn(4, 8)

    def ignores_weight(x):
        return F.rms_norm(x, norm.weight.shape, eps=1e-6)

    assert opspec.check(ignores_weight, lambda x: norm(x), (x,), data="given").ok
    assert is_wrong(ignores_weight, lambda x: norm(x), (x,))


def test_running_statistics_are_judged_in_training_and_varied_in_inference():
    x = torch.randn(6, 4)
    assert opspec.check(nn.BatchNorm1d(4), nn.BatchNorm1d(4), (x,)).ok
    verdict = opspec.check(nn.BatchNorm1d(4, momentum=0.2), nn.BatchNorm1d(4), (x,), data="given")
    assert "new_running_mean" in str(verdict)

    class IgnoresMean(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x + self.running_mean)

    assert is_wrong(IgnoresMean(4).eval(), nn.BatchNorm1d(4).eval(), (x,))


def test_the_callers_tensors_modules_and_random_state_are_left_alone():
    class Meddles(nn.BatchNorm1d):
        def forward(self, x):
            self.calls.append(torch.rand(1).item() + random.random() + np.random.rand())
            self.last, y = x, super().forward(x)
            self.scratch.add_(1)
            torch.set_float32_matmul_precision("high")
            x.data.zero_()
            return y

    kernel, reference = Meddles(4), nn.BatchNorm1d(4)
    kernel.calls, kernel.scratch = [], torch.zeros(2)
    x = torch.randn(6, 4, requires_grad=True)
    reference.weight.grad = torch.ones(4)

    def describe():
        tensors = [x, kernel.scratch, *kernel.state_dict(keep_vars=True).values()]
        tensors += reference.state_dict(keep_vars=True).values()
        states = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]
        held = [(id(each), each.tolist(), each.grad) for each in tensors]
        return repr((held, states, vars(kernel), torch.get_float32_matmul_precision()))

    before = describe()
    assert is_wrong(kernel, reference, (x,), grad=True, data="given")
    assert describe() == before


def test_the_kernel_inherits_what_the_eager_result_needs_and_no_more():
    def rounds_before_bias(x, w, b):
        return F.conv1d(x, w) + b[:, None]

    def reference(x, w, b):
        if torch.compiler.is_exporting():
            return F.conv1d(x, w, b)
        return rounds_before_bias(x, w, b)  # as PyTorch does on some devices

    args = [torch.randn(shape).bfloat16() for shape in [(2, 4, 32), (4, 4, 3), 4]]
    verdict = opspec.check(rounds_before_bias, reference, args, data="given")
    assert verdict.ok and "needs narrow in conv," in str(verdict)
    assert [(f.liberty, f.ops) for f in verdict.findings if isinstance(f, Inherited)] == [
        ("narrow", ("conv",))
    ]


def test_the_report_says_when_the_eager_result_is_wrong_too():
    def two_faced(x):
        return x * (3 if torch.compiler.is_exporting() else 4)

    x = torch.randn(8)
    assert isinstance(opspec.check(two_faced, two_faced, (x,)).findings[0], EagerIsWrong)
    assert "PyTorch" not in str(opspec.check(lambda x: x * 4, triple, (x,)))


def test_arguments_stay_in_the_domain_of_the_reference():
    x, target = torch.rand(32) * 0.9 + 0.05, torch.rand(32)

    def loss(x, target):
        assert torch.compiler.is_exporting() or 0 <= target.min() <= target.max() <= 1
        return F.binary_cross_entropy(x, target, reduction="none")

    assert opspec.check(loss, loss, (x, target)).ok
    assert is_wrong(lambda x, y: x.log() * y.abs(), lambda x, y: x.log() * y, (x, target))


def test_a_mask_and_integers_keep_their_values():
    mask, lengths = torch.tensor([0.0, -torch.inf, 0.0, 0.0]), torch.tensor([3, 1])

    def reference(x, mask, lengths):
        return (x + mask).softmax(-1) * lengths[:, None]

    def kernel(x, given_mask, given_lengths):
        assert torch.equal(given_mask, mask) and torch.equal(given_lengths, lengths)
        return reference(x, mask, lengths)

    assert opspec.check(kernel, reference, (torch.randn(2, 4), mask, lengths)).ok


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((3, triple, (torch.ones(2),)), {}, "the kernel must be a function"),
        ((triple, triple, torch.ones(2)), {}, r"args must be a tuple"),
        ((triple, triple, (torch.ones(2),)), {"data": "some"}, "data must be 'all' or 'given'"),
        ((triple, triple, (torch.ones(2),)), {"allow": "tf23"}, "unknown liberty"),
        ((triple, triple, (torch.ones(2),)), {"grad": True}, "requires a gradient"),
        ((triple, torch.rand_like, (torch.ones(2),)), {}, "random"),
    ],
)
def test_a_check_that_cannot_be_made_is_an_error(arguments, options, message):
    with pytest.raises(opspec.OpspecError, match=message):
        opspec.check(*arguments, **options)


def test_a_kernel_that_raises_has_its_traceback_quoted():
    def launch(x):
        raise ValueError("no such tile")

    verdict = opspec.check(lambda x: launch(x), triple, (torch.ones(2),))
    assert verdict.status == "crash" and 'in launch\n    raise ValueError("no such' in str(verdict)


def test_data_that_the_reference_refuses_is_left_out():
    def picky(x):
        assert torch.compiler.is_exporting() or x.min() >= 0
        return x * 3

    assert opspec.check(picky, picky, (torch.rand(64),)).ok


def test_no_usable_further_data_is_no_pass():
    given = torch.randn(8)

    def picky(x):
        assert torch.compiler.is_exporting() or torch.equal(x, given)
        return x * 3

    assert opspec.check(picky, picky, (given,)).status == "inconclusive"
    with pytest.warns(opspec.WeakPassWarning, match="only the given data was judged"):
        opspec.assert_matches(triple, triple, (torch.arange(8),))


def test_tensors_that_cannot_be_followed_are_an_error():
    def replaces(state):
        state["x"] = state["x"] * 2
        return state["x"]

    x = torch.randn(4)
    with pytest.raises(opspec.OpspecError, match="changes a list or a dict"):
        opspec.check(replaces, replaces, ({"x": x},))
    assert is_wrong(replaces, lambda state: state["x"] * 2, ({"x": x},))
    with pytest.raises(opspec.OpspecError, match=r"batch is .* cannot see the tensors"):
        opspec.check(triple, lambda batch: batch.x * 3, (types.SimpleNamespace(x=x),))


def test_a_tensor_that_the_kernel_closes_over_is_put_back():
    table = torch.ones(4)
    assert is_wrong(lambda x: x * table.add_(1), lambda x: x * table, (torch.randn(4),))
    assert table.tolist() == [1] * 4


def test_a_function_may_use_one_layer_of_a_model_that_an_object_holds():
    test = types.SimpleNamespace(model=nn.Sequential(nn.Linear(8, 8), RMSNorm(8)))
    args = (torch.randn(4, 8),)
    assert opspec.check(nn.RMSNorm(8, 1e-6), lambda x: test.model[1](x), args, grad=True).ok


def test_modules_may_be_built_in_inference_mode():
    with torch.inference_mode():
        opspec.assert_matches(nn.Linear(4, 4), nn.Linear(4, 4), (torch.randn(3, 4),))


def test_a_parameter_out_of_sight_is_never_left_unjudged_in_silence():
    weight, x = nn.Parameter(torch.randn(8)), torch.randn(8, requires_grad=True)
    with pytest.raises(opspec.OpspecError, match=r"a gradient is required .* f32\[8\]"):
        opspec.check(lambda x: x * weight.detach(), lambda x: x * weight, (x,), grad=True)
    get = {0: weight}.get
    verdict = opspec.check(lambda x: x * weight, lambda x: x * get(0), (x,))
    assert "a parameter f32[8] kept its values" in str(verdict)


def test_a_function_has_the_parameters_of_modules_in_containers():
    layers = {"first": (nn.Linear(8, 8),)}

    def kernel(x):
        return F.linear(x, layers["first"][0].weight, layers["first"][0].bias.detach())

    args = (torch.randn(2, 8, requires_grad=True),)
    verdict = opspec.check(kernel, lambda x: layers["first"][0](x), args, grad=True)
    assert "gave no gradient for layers_first0.bias" in str(verdict)
    both = {"fused": nn.Linear(8, 8), "plain": nn.Linear(8, 8)}
    assert opspec.check(lambda x: both["fused"](x), lambda x: both["plain"](x), args).ok


@pytest.mark.parametrize(
    "remember",
    [lambda kept, x: [x], lambda kept, x: [*kept, 1], lambda kept, x: [kept[0] + x]],
    ids=["last", "count", "total"],
)
def test_state_in_a_plain_attribute_is_an_error(remember):
    class Stateful(nn.Module):
        def forward(self, x):
            y, self.kept = x + sum(self.kept), remember(self.kept, x)
            return y

    reference = Stateful()
    reference.kept = [0]
    with pytest.raises(opspec.OpspecError, match="keeps state from call to call in kept"):
        opspec.check(torch.clone, reference, (torch.randn(8),))
    assert reference.kept == [0]


def test_a_reference_may_fill_a_cache():
    class Caches(nn.Module):
        table = None

        def forward(self, x):
            self.table = torch.arange(8) if self.table is None else self.table
            return x * self.table

    assert opspec.check(Caches(), Caches(), (torch.randn(8),)).ok


def test_a_table_that_no_checkpoint_holds_stays_the_kernels_own():
    class Rotary(nn.Module):
        def __init__(self, base, is_persistent=False):
            super().__init__()
            self.register_buffer("rates", base ** -torch.linspace(0, 1, 8), is_persistent)

        def forward(self, x):
            return x * self.rates

    args = (torch.randn(8),)
    assert "its buffer rates is not persistent" in str(opspec.check(Rotary(5), Rotary(4), args))
    assert opspec.check(Rotary(4), Rotary(4), args).ok
    assert opspec.check(Rotary(5, True), Rotary(4, True), args).ok


def test_a_failure_says_what_was_matched_by_order():
    kernel = nn.Sequential(collections.OrderedDict(up=nn.Linear(4, 4), relu=nn.ReLU()))
    verdict = opspec.check(kernel, nn.Linear(4, 4), (torch.randn(8, 4),))
    assert "by order and shape: up.weight = weight, up.bias = bias" in str(verdict)


def test_a_lazy_module_is_an_error():
    for pair in (nn.LazyLinear(4), nn.Linear(4, 4)), (nn.Linear(4, 4), nn.LazyLinear(4)):
        with pytest.raises(opspec.OpspecError, match="weight has no values yet"):
            opspec.check(*pair, (torch.randn(8, 4),))


def test_a_backward_must_heed_the_strides_of_its_gradient():
    def kernel(x):
        return Scale.apply(x, lambda dy: dy.as_strided((4, 8), (8, 1)) * 3)

    args = (torch.randn(4, 8, requires_grad=True),)
    assert "'strided'" in str(opspec.check(kernel, triple, args, grad=True))


def test_a_backward_must_outlast_another_call():
    workspace = torch.empty(8)

    def kernel(x):
        workspace.copy_(x.detach())
        slope = Scale.apply(x, lambda dy: dy * workspace.cos())
        return x.detach().sin() + (slope - slope.detach())

    args = (torch.randn(8, requires_grad=True),)
    assert opspec.check(kernel, torch.sin, args, grad=True, data="given").ok
    assert "'interleaved'" in str(opspec.check(kernel, torch.sin, args, grad=True))
