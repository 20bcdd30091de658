"""Normalisations. Each computes in f32 at least, and gives the dtype of x."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from opspec_lowering.graph.attributes import (
    Layout,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.windows import (
    layout_for,
)
from opspec_lowering.ops.record import Gradients, composite
from opspec_lowering.ops.rules import (
    normalize_axis,
    require_broadcasts,
    require_float,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


@composite(Trait.CANCELLING)
def batch_norm(
    ops: Ops,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    layout: Layout | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, as in inference. The four parameters
    hold a value for each channel, in any dtype."""
    require_float(x)
    channel = _find_channel_axis(x, layout)
    centred = x.wide() - _align_to_channels("mean", mean, x, channel)
    y = _divide_by_deviation(centred, _align_to_channels("variance", variance, x, channel), epsilon)
    return scale_channels(y, scale, bias, channel).to(x.dtype)


@composite(Trait.CENTRING)
def layer_norm(
    ops: Ops,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Gives mean 0 and variance 1 to the axes from `axis` to the last, then applies the scale and
    the bias, which broadcast to x."""
    require_float(x)
    if scale is None and bias is None:
        axes = range(normalize_axis(axis, x.rank), x.rank)
        return _standardise(x.wide(), axes, epsilon).to(x.dtype)
    # A target may have the op without parameters that broadcast so freely.
    y = ops.layer_norm(x.wide(), axis=axis, epsilon=epsilon)
    return _scale_and_shift(y, scale, bias).to(x.dtype)


@layer_norm.def_gradient(wide=True)
def _layer_norm_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axis: int, epsilon: float, **parameters: Any
) -> Gradients:
    affine = partial(_scale_and_shift, **parameters)
    return _norm_gradients(ops, dz, x, range(x.rank)[axis:], epsilon, affine, **parameters)


@composite(Trait.NORM)
def rms_norm(
    ops: Ops, x: Tensor, scale: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) * scale, with the mean over the axes from `axis` to the
    last. The scale broadcasts to x."""
    require_float(x)
    y = _divide_by_rms(x.wide(), range(normalize_axis(axis, x.rank), x.rank), epsilon)
    return _scale_and_shift(y, scale).to(x.dtype)


@rms_norm.def_gradient(wide=True)
def _rms_norm_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, scale: Any, axis: int, epsilon: float
) -> Gradients:
    axes, affine = range(x.rank)[axis:], partial(_scale_and_shift, scale=scale)
    return _norm_gradients(ops, dz, x, axes, epsilon, affine, centres=False, scale=scale)


@composite(Trait.CENTRING)
def instance_norm(
    ops: Ops,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    layout: Layout | None = None,
) -> Tensor:
    """Gives mean 0 and variance 1 to each channel of each sample, then applies the channel's
    scale and bias."""
    require_float(x)
    require(x.rank >= 3, f"needs a batch, channels and a spatial axis, got {x}")
    channel = _find_channel_axis(x, layout)
    y = _standardise(x.wide(), _list_spatial_axes(x, layout), epsilon)
    return scale_channels(y, scale, bias, channel).to(x.dtype)


@instance_norm.def_gradient(wide=True)
def _instance_norm_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    x: Tensor,
    epsilon: float,
    layout: str | None,
    **parameters: Any,
) -> Gradients:
    affine = partial(scale_channels, channel=_find_channel_axis(x, layout), **parameters)
    return _norm_gradients(ops, dz, x, _list_spatial_axes(x, layout), epsilon, affine, **parameters)


@composite(Trait.CENTRING)
def group_norm(
    ops: Ops,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    groups: int = 1,
    epsilon: float = 1e-5,
    layout: Layout | None = None,
) -> Tensor:
    """Gives mean 0 and variance 1 to each group of neighbouring channels of each sample, then
    applies each channel's scale and bias."""
    require_float(x)
    grouped, axes = _split_groups(x, groups, layout)
    y = ops.reshape(_standardise(grouped.wide(), axes, epsilon), x.shape)
    return scale_channels(y, scale, bias, _find_channel_axis(x, layout)).to(x.dtype)


@group_norm.def_gradient(wide=True)
def _group_norm_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    x: Tensor,
    groups: int,
    epsilon: float,
    layout: str | None,
    **parameters: Any,
) -> Gradients:
    def affine(y: Tensor) -> Tensor:
        channel = _find_channel_axis(x, layout)
        return scale_channels(ops.reshape(y, x.shape), channel=channel, **parameters)

    grouped, axes = _split_groups(x, groups, layout)
    found = _norm_gradients(ops, dz, grouped, axes, epsilon, affine, **parameters)
    return {**found, "x": found["x"].reshape(x.shape)}


@composite(Trait.MIXING)
def lrn(
    ops: Ops,
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    layout: Layout | None = None,
) -> Tensor:
    """Local response normalisation: x / (bias + alpha / size * s) ** beta, where s is the sum of
    squares over `size` channels around each. An even size reaches further up than down."""
    require_float(x)
    require(size >= 1, f"size must be at least 1, got {size}")
    channel, a = _find_channel_axis(x, layout), x.wide()
    count = x.shape[channel]
    before, after = (min(reach, max(int(count) - 1, 0)) for reach in ((size - 1) // 2, size // 2))
    squares = ops.pad(a * a, [(before, after)], axes=channel)
    taps = (squares.narrow(channel, tap, count) for tap in range(before + after + 1))
    total: Tensor = reduce(operator.add, taps)
    return (a / (total * (alpha / size) + bias) ** beta).to(x.dtype)


def _find_channel_axis(x: Tensor, layout: str | None) -> int:
    require(x.rank >= 2, f"needs a batch and channels, got {x}")
    return layout_for(x.rank, layout).index("C") if layout else 1


def _list_spatial_axes(x: Tensor, layout: str | None) -> list[int]:
    return [axis for axis, letter in enumerate(layout or "NC".ljust(x.rank)) if letter not in "NC"]


def _split_groups(x: Tensor, groups: int, layout: str | None) -> tuple[Tensor, list[int]]:
    """x with an axis for the groups before that of the channels, and the axes of one group."""
    channel, batch = _find_channel_axis(x, layout), layout.index("N") if layout else 0
    channels = x.shape[channel]
    require(
        groups >= 1 and channels % groups == 0,
        f"groups must divide the {channels} channels of {x}, got {groups}",
    )
    split = [*x.shape[:channel], groups, channels // groups, *x.shape[channel + 1 :]]
    kept = (channel, batch + (batch > channel))
    return x.ops.reshape(x, split), [axis for axis in range(x.rank + 1) if axis not in kept]


def _align_to_channels(name: str, values: Tensor, x: Tensor, channel: int) -> Tensor:
    """A parameter in the working dtype, shaped to broadcast to x."""
    require(
        values.shape in ((), (x.shape[channel],)),
        f"{name} needs a value for each of the {x.shape[channel]} channels of {x}, got {values}",
    )
    shape = [*values.shape, *[1] * (x.rank - 1 - channel)] if values.rank else []
    return values.reshape(shape).to(x.dtype.working)


def _standardise(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return _divide_by_rms(x - x.ops.reduce_mean(x, axes, True), axes, epsilon)


def _divide_by_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return _divide_by_deviation(x, x.ops.reduce_mean(x.ops.square(x), axes, True), epsilon)


def _divide_by_deviation(x: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    require(epsilon >= 0, f"epsilon must not be negative, got {epsilon}")
    return x * x.ops.rsqrt(variance + epsilon)


def _scale_and_shift(y: Tensor, scale: Tensor | None, bias: Tensor | None = None) -> Tensor:
    for name, values, apply in (("scale", scale, operator.mul), ("bias", bias, operator.add)):
        if values is not None:
            require_broadcasts(name, values, y.shape)
            y = apply(y, values.to(y.dtype))
    return y


def scale_channels(y: Tensor, scale: Tensor | None, bias: Tensor | None, channel: int) -> Tensor:
    aligned = (
        None if values is None else _align_to_channels(name, values, y, channel)
        for name, values in (("scale", scale), ("bias", bias))
    )
    return _scale_and_shift(y, *aligned)


def _norm_gradients(
    ops: BackwardOps,
    dz: Tensor,
    x: Tensor,
    axes: Sequence[int],
    epsilon: float,
    affine: Callable[[Tensor], Tensor],
    centres: bool = True,
    **parameters: Any,
) -> Gradients:
    """From the mean and the reciprocal deviation, which kernels save in the forward pass.

    `affine` takes the normalised x to the result, and reads the `parameters`.
    """

    def mean(t: Tensor) -> Tensor:
        return ops.reduce_mean(t, axes, keepdims=True)

    def centre() -> Tensor:
        return x - mean(x) if centres else x

    centred = centre()
    with ops.unrounded():
        variance = mean(ops.square(centred)) + epsilon
    reciprocal = ops.rsqrt(variance)
    normal = centred * reciprocal
    given = {name: each for name, each in parameters.items() if each is not None}
    g, *others = ops.vjp(lambda: affine(normal), [dz], [normal, *given.values()])
    along = normal * mean(g * normal)
    dx = (ops.vjp(centre, [g], [x])[0] - along) * reciprocal
    return {"x": dx, **dict(zip(given, others, strict=True))}
