"""Losses."""

from typing import Any, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.indexing import clamp_to_i32
from opspec_lowering.ops.record import Gradients, composite
from opspec_lowering.ops.rules import normalize_axis, require_float
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


@composite(Trait.SOFTMAX, Trait.LABELLED, Trait.ALONG_AXIS, Trait.MIXING, Trait.PARTIAL)
def cross_entropy(
    ops: Ops,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    axis: int = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> Tensor:
    """-log_softmax(x) at each label, times the `weight` of its class, as in PyTorch.

    The classes lie along `axis`, and the labels have the other axes of x. A label that is
    `ignore_index`, or is no class, has a loss of 0 and does not count. `label_smoothing` is the
    share of each label that is spread evenly over all classes. `mean` divides the sum by the
    weights of the labels that count, so it is NaN if none does.
    """
    axis = _require_classes(x, labels, weight, axis)
    require(0 <= label_smoothing <= 1, f"label_smoothing must be 0 to 1, got {label_smoothing}")
    places, counts = find_counted_labels(labels, x.shape[axis], ignore_index)
    logs = ops.log_softmax(x.wide(), axis)
    if weight is not None:
        logs *= _align_to_classes(weight, logs, axis)
    losses = -ops.gather_elements(logs, ops.unsqueeze(places, axis), axis).reshape(labels.shape)
    if label_smoothing:
        losses = losses * (1 - label_smoothing) - ops.reduce_mean(logs, axis) * label_smoothing
    losses = ops.where(counts, losses, 0)
    if reduction != "none":
        losses = ops.reduce_sum(losses)
    if reduction == "mean":
        losses /= ops.reduce_sum(_weigh_labels(places, counts, weight, logs))
    return losses.to(x.dtype)


@cross_entropy.def_gradient(wide=True)
def _cross_entropy_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    is_active: Any,
    **attributes: Any,
) -> Gradients:
    """The softmax less the labels' own distribution, as fused kernels compute it."""
    axis, smoothing = attributes["axis"] % x.rank, attributes["label_smoothing"]
    classes = x.shape[axis]
    places, counts = find_counted_labels(labels, classes, attributes["ignore_index"])
    own, share = _weigh_labels(places, counts, weight, x), dz.to(x.dtype)
    if attributes["reduction"] == "mean":
        share /= ops.reduce_sum(own)
    with ops.unrounded():
        log_sum = ops.reduce_log_sum_exp(x, axis, keepdims=True)
    softmax = ops.exp(x - log_sum)
    is_label = ops.unsqueeze(places, axis) == ops.iota(TensorType(I32, x.shape), axis)
    wanted = is_label.to(x.dtype)
    if smoothing and weight is not None:
        even = _align_to_classes(weight, x, axis) * smoothing / classes
        wanted = wanted * ops.unsqueeze(own * (1 - smoothing), axis) + even
        softmax *= ops.reduce_sum(wanted, axis, keepdims=True)
    elif smoothing:
        wanted = wanted * (1 - smoothing) + ops.literal(smoothing, x.dtype) / classes
    elif weight is not None:
        share *= own
    found = {"x": (softmax - wanted) * ops.unsqueeze(ops.where(counts, share, 0), axis)}
    if weight is not None and is_active(weight):
        copy = ops.reshape(weight, weight.shape)  # it may be x itself
        (found["weight"],) = ops.vjp(
            lambda: cross_entropy.declaration(ops, x, labels, copy, **attributes), [dz], [copy]
        )
    return found


def find_counted_labels(labels: Tensor, classes: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The labels in i32, and whether each is a class that is not ignored."""
    places = labels if labels.dtype == I32 else labels.ops.convert(labels, I32, saturate=True)
    counts = (places >= 0) & (places < classes)
    return places, counts & (places != clamp_to_i32(ignore_index)) if ignore_index >= 0 else counts


def put_classes_second(x: Tensor, axis: int) -> Tensor:
    """As ONNX and PyTorch take them."""
    if x.rank < 2 or axis % x.rank == 1:
        return x
    first, *others = (n for n in range(x.rank) if n != axis % x.rank)
    return x.ops.transpose(x, [first, axis % x.rank, *others])


def _weigh_labels(places: Tensor, counts: Tensor, weight: Tensor | None, like: Tensor) -> Tensor:
    if weight is None:
        return counts.to(like.dtype)
    return like.ops.where(counts, like.ops.gather(weight.to(like.dtype), places), 0)


def _align_to_classes(weight: Tensor, x: Tensor, axis: int) -> Tensor:
    return weight.to(x.dtype).reshape([*weight.shape, *[1] * (x.rank - 1 - axis)])


def _require_classes(x: Tensor, labels: Tensor, weight: Tensor | None, axis: int) -> int:
    """Gives the axis, counted from the front."""
    require_float(x)
    axis = normalize_axis(axis, x.rank)
    classes, rows = x.shape[axis], (*x.shape[:axis], *x.shape[axis + 1 :])
    require(0 < classes < I32.highest, f"needs from 1 to 2^31 - 2 classes on axis {axis}, got {x}")
    require(
        labels.dtype.is_integer and labels.shape == rows,
        f"labels must be integers of the shape {[int(n) for n in rows]}, got {labels}",
    )
    if weight is not None:
        require(
            weight.dtype.is_float and weight.shape == (classes,),
            f"weight needs a float for each of the {classes} classes of {x}, got {weight}",
        )
    return axis
