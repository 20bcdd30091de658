"""PyTorch's fused kernels pass against references that users write out, and not with a gain."""

import pytest

import opspec

torch = pytest.importorskip("torch")
F = torch.nn.functional


def log_sum_exp(x):
    top = x.max(-1).values
    return (x - top[:, None]).exp().sum(-1).log() + top


PAIRS = {
    "sigmoid": (torch.sigmoid, lambda x: 1 / (1 + torch.exp(-x))),
    "log_sum_exp": (lambda x: x.logsumexp(-1), log_sum_exp),
    "relu6": (F.relu6, lambda x: x.clamp(0, 6)),
    "clamp": (lambda x: x.clamp(0, 6), F.relu6),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_fused_backward_kernel_passes(name):
    kernel, reference = PAIRS[name]
    x = torch.randn(8, 48, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    opspec.assert_matches(kernel, reference, (x,), grad=True)

    def with_gain(x):
        y = kernel(x)
        return y + 0.05 * (y - y.detach())

    assert opspec.check(with_gain, reference, (x,), grad=True).status == "wrong_result"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cross_entropy_stays_whole_and_takes_the_textbook_backward(dtype):
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, x, labels):
            lse = x.float().logsumexp(-1, keepdim=True)
            context.slope = (x.float() - lse).exp() - F.one_hot(labels, x.shape[1])
            return (lse - x.gather(1, labels[:, None]))[:, 0].to(x.dtype)

        @staticmethod
        def backward(context, dy):
            return (context.slope * dy[:, None]).to(dy.dtype), None

    def reference(x, labels):
        return F.cross_entropy(x, labels, reduction="none")

    random = torch.Generator().manual_seed(0)
    x = torch.randn(12, 50, generator=random).to(dtype).requires_grad_()
    args = x, torch.randint(50, (12,), generator=random)
    assert [node.op for node in opspec.trace(reference, args)._program.graph.nodes] == [
        "cross_entropy"
    ]
    opspec.assert_matches(Fused.apply, reference, args, grad=True)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda a, b: (a * 0.3) @ b.T, lambda a, b: a @ b.T * 0.3),
        (lambda a, b: 0.9 * a + 0.1 * b, lambda a, b: a.lerp(b, 0.1)),
        (lambda a, b: a.lerp(b, 0.999), lambda a, b: a.lerp(b, 0.999)),
    ],
    ids=["scale_first", "lerp", "eager_lerp"],
)
def test_a_scale_may_be_applied_elsewhere(kernel, reference):
    args = torch.randn(8, 64), torch.randn(8, 64)
    assert opspec.check(kernel, reference, args).ok
    assert (
        opspec.check(lambda a, b: kernel(a, b) * 1.0001, reference, args).status == "wrong_result"
    )
