"""Normalisations. Their statistics, which few callers read, are computed beside the whole op."""

import math
from collections.abc import Sequence
from typing import Any

from opspec.frontends.torch.aten.call import Call, Term
from opspec.frontends.torch.aten.table import aten


def _measure(t: Call, x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """The mean, and the variance without correction."""
    x = t.widen(x)
    mean = t.ops.reduce_mean(x, axes, True)
    return mean, t.ops.reduce_mean(t.ops.square(x - mean), axes, True)


def _save_statistics(t: Call, x: Term, axes: Sequence[int], epsilon: float) -> list[Term]:
    """The mean and the reciprocal deviation, which PyTorch keeps for the backward pass."""
    if not {1, 2} & set(t.wanted):
        return [None, None]
    mean, variance = _measure(t, t.detach(x), axes)
    return [mean, t.ops.rsqrt(variance + epsilon)]


@aten("native_layer_norm")
def layer_norm(
    t: Call, x: Term, shape: Sequence[int], weight: Term, bias: Term, epsilon: float
) -> list[Term]:
    y = t.ops.layer_norm(x, weight, bias, -len(shape), epsilon)
    return [y, *_save_statistics(t, x, list(range(-len(shape), 0)), epsilon)]


@aten("rms_norm")
def rms_norm(t: Call, x: Term, shape: Sequence[int], weight: Term, epsilon: float | None) -> Term:
    return t.ops.rms_norm(
        x, weight, -len(shape), t.dtype.working.epsilon if epsilon is None else epsilon
    )


def _as_images(t: Call, x: Term) -> Term:
    """Our norms take one to three axes after the channels."""
    return x if 3 <= x.rank <= 5 else x.reshape([*x.shape[:2], math.prod(x.shape[2:])])


@aten("native_group_norm")
def group_norm(
    t: Call, x: Term, weight: Term, bias: Term, n: int, c: int, hw: int, groups: int, epsilon: float
) -> list[Term]:
    y = t.ops.group_norm(_as_images(t, x), weight, bias, groups, epsilon).reshape(x.shape)
    return [y, *_save_statistics(t, x.reshape([n, groups, -1]), [2], epsilon)]


def _keeps_no_statistics(x: Any, weight: Any, bias: Any, running_mean: Any, *_: Any) -> bool:
    return running_mean is None


# Its schema does not say that it updates the running statistics, but its decomposition's does.
@aten("instance_norm", takes=_keeps_no_statistics)
def instance_norm(t: Call, x: Term, weight: Term, bias: Term, *others: Any) -> Term:
    *_, epsilon, _ = others
    return t.ops.instance_norm(_as_images(t, x), weight, bias, epsilon).reshape(x.shape)


@aten("_native_batch_norm_legit.no_stats")
def batch_norm_in_training(
    t: Call, x: Term, weight: Term, bias: Term, is_training: bool, momentum: float, epsilon: float
) -> list[Term]:
    """It is the instance norm of one sample, of which the batch is one more axis."""
    sample = x.reshape([1, *x.shape[:2], math.prod(x.shape[2:])])
    y = t.ops.instance_norm(sample, weight, bias, epsilon, "NHCW")
    return [y.reshape(x.shape), *_save_statistics(t, sample, [1, 3], epsilon)]


@aten("_native_batch_norm_legit_no_training")
def batch_norm_in_inference(
    t: Call, x: Term, weight: Term, bias: Term, mean: Term, variance: Term, *numbers: float
) -> list[Term]:
    _, epsilon = numbers
    weight = t.full(1, mean.dtype, mean.shape) if weight is None else weight
    bias = t.full(0, mean.dtype, mean.shape) if bias is None else bias
    y = t.ops.batch_norm(_as_images(t, x), weight, bias, mean, variance, epsilon)
    # What a kernel saves here differs from device to device.
    saved = [
        t.full(0, each.dtype, each.shape) if not each.size else None for each in t.results[1:3]
    ]
    return [y.reshape(x.shape), *saved]


@aten("_native_batch_norm_legit_functional")
def batch_norm(
    t: Call, x: Term, weight: Term, bias: Term, mean: Term, variance: Term, *others: Any
) -> list[Term]:
    """The last two results are the new running statistics."""
    is_training, momentum, epsilon = others
    if not is_training:
        made = batch_norm_in_inference(t, x, weight, bias, mean, variance, momentum, epsilon)
        return [*made, mean, variance]
    own_mean, own_variance = _measure(t, t.detach(x), [0, *range(2, x.rank)])
    count = x.size // x.shape[1]
    unbiased = own_variance * (count / (count - 1) if count > 1 else math.nan)

    def update(old: Term, new: Term) -> Term:
        """In the statistics' own dtype, to which the CPU's kernel rounds each step."""
        return old * (1.0 - momentum) + t.cast(new, old.dtype).reshape(old.shape) * float(momentum)

    made = batch_norm_in_training(t, x, weight, bias, True, momentum, epsilon)
    return [*made, update(mean, own_mean), update(variance, unbiased)]
