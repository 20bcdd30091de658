"""The losses whose kernels round each element to its dtype, where their decompositions do not."""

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
