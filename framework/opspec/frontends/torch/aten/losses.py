"""The losses whose kernels, or their gradients, round in other ways than their decompositions."""

from typing import Any

from opspec.frontends.torch.aten.call import Call, Term
from opspec.frontends.torch.aten.table import aten

_NONE, _MEAN = 0, 1  # PyTorch's numbers for `reduction`; 2 is the sum


def _reduce(t: Call, losses: Term, reduction: int) -> Term:
    if reduction == _NONE:
        return losses
    return (t.ops.reduce_mean if reduction == _MEAN else t.ops.reduce_sum)(losses)


@aten("mse_loss")
def squared_error(t: Call, x: Term, target: Term, reduction: int) -> Term:
    return _reduce(t, t.ops.square(t.cast(x) - t.cast(target)), reduction)


def _huber(t: Call, x: Term, target: Term, delta: float) -> Term:
    """With no comparison in it, so that an element near the joint has no doubt of its side."""
    size = t.ops.abs(t.cast(x) - t.cast(target))
    inner = t.ops.minimum(size, delta)
    return inner * (size - inner * 0.5)


@aten("huber_loss")
def huber_loss(t: Call, x: Term, target: Term, reduction: int, delta: float) -> Term:
    return _reduce(t, _huber(t, x, target, delta), reduction)


@aten("smooth_l1_loss")
def smooth_l1_loss(t: Call, x: Term, target: Term, reduction: int, beta: float) -> Term:
    if not beta:
        return _reduce(t, t.ops.abs(t.cast(x) - t.cast(target)), reduction)
    losses = _huber(t, x, target, beta)
    return _reduce(t, losses if beta == 1 else losses / beta, reduction)


@aten("binary_cross_entropy")
def binary_cross_entropy(t: Call, p: Term, target: Term, weight: Term, reduction: int) -> Term:
    """PyTorch keeps each logarithm above -100, and the slope's divisor above 1e-12."""
    ops = t.ops
    yes, no = ops.log(p), ops.log1p(-p)
    losses = (target - 1) * ops.maximum(no, -100) - target * ops.maximum(yes, -100)

    def as_trained() -> Term:
        slope = t.cast(t.widen(p - target) / ops.maximum(t.widen((1 - p) * p), 1e-12))
        return p * t.detach(slope) + target * t.detach(no - yes)

    losses = t.with_gradient_of(losses, as_trained)
    return _reduce(t, losses if weight is None else losses * t.cast(weight), reduction)


@aten("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    t: Call, x: Term, target: Term, weight: Term, positive: Term, reduction: int
) -> Term:
    """Its gradient is sigmoid(x) - target, which cancels where that of the loss's form does not."""
    ops, x, target, positive = t.ops, t.cast(x), t.cast(target), t.cast(positive)

    def weigh(terms: Term) -> Term:
        return terms if positive is None else terms * ((positive - 1) * target + 1)

    losses = t.with_gradient_of(
        (1 - target) * x + weigh(ops.softplus(-x)),
        lambda: weigh(ops.softplus(x)) - x * (target if positive is None else target * positive),
    )
    return _reduce(t, losses if weight is None else losses * t.cast(weight), reduction)


def _has_class_labels(x: Any, target: Any, *_: Any) -> bool:
    """Else the target holds each class's probability."""
    return all(x.shape) and tuple(target.shape) != tuple(x.shape)


@aten("cross_entropy_loss", takes=_has_class_labels)
def cross_entropy(
    t: Call, x: Term, labels: Term, weight: Term, reduction: int, ignored: int, smoothing: float
) -> Term:
    axis = min(x.rank - 1, 1)
    labels = labels.reshape([*x.shape[:axis], *x.shape[axis + 1 :]])
    how = ("none", "mean", "sum")[reduction]
    return t.ops.cross_entropy(t.cast(x), labels, weight, axis, ignored, smoothing, how)
