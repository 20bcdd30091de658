"""Normalisations. Each computes in f32 at least, and gives the dtype of x."""

import operator
from collections.abc import Sequence
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Layout
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.windows import layout_for
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor
from opspec_lowering.linalg.ops.reductions import mean as mean_over
from opspec_lowering.linalg.ops.rules import axis_of, require_broadcasts, require_float
from opspec_lowering.linalg.registry import op


@op
def batch_norm(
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
    channel = _channel_axis(x, layout)
    centre = _per_channel("mean", mean, x, channel)
    spread = _per_channel("variance", variance, x, channel)
    y = _divided(builder.elementwise(operator.sub, _wide(x), centre), spread, epsilon)
    return _affine_per_channel(y, x, scale, bias, channel)


@op
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Gives mean 0 and variance 1 to the axes from `axis` to the last, then applies the scale and
    the bias, which broadcast to x."""
    require_float(x)
    y = _standardised(_wide(x), range(axis_of(axis, x.rank), x.rank), epsilon)
    return _affine(y, x, scale, bias)


@op
def rms_norm(
    x: Tensor, scale: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) * scale, with the mean over the axes from `axis` to the
    last. The scale broadcasts to x."""
    require_float(x)
    y = _over_rms(_wide(x), range(axis_of(axis, x.rank), x.rank), epsilon)
    return _affine(y, x, scale, None)


@op
def instance_norm(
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
    channel, batch = _channel_axis(x, layout), layout.index("N") if layout else 0
    over = [axis for axis in range(x.rank) if axis not in (batch, channel)]
    return _affine_per_channel(_standardised(_wide(x), over, epsilon), x, scale, bias, channel)


@op
def group_norm(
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
    channel, batch = _channel_axis(x, layout), layout.index("N") if layout else 0
    channels = x.shape[channel]
    require(
        groups >= 1 and channels % groups == 0,
        f"groups must divide the {channels} channels of {x}, got {groups}",
    )
    split = [*x.shape[:channel], groups, channels // groups, *x.shape[channel + 1 :]]
    kept = (channel, batch + (batch > channel))
    over = [axis for axis in range(x.rank + 1) if axis not in kept]
    y = _standardised(_wide(builder.reshape(x, split)), over, epsilon)
    return _affine_per_channel(builder.reshape(y, x.shape), x, scale, bias, channel)


@op
def lrn(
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
    channel, wide = _channel_axis(x, layout), _wide(x)
    sides = [((size - 1) // 2, size // 2) if n == channel else (0, 0) for n in range(x.rank)]
    squares = builder.pad(builder.elementwise(lambda a: a * a, wide), sides, 0)

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *at, tap = loops
        return [[*at[:channel], at[channel] + tap, *at[channel + 1 :]], [tap], at]

    def body(a: Scalar, total: Scalar) -> Scalar:
        return a / (total * (alpha / size) + bias).apply("math.powf", beta)

    operands = [squares, builder.placeholder(TensorType(wide.dtype, (size,)))]
    zeros = builder.full(wide.type, 0)
    (sums,) = builder.generic(operands, [zeros], x.rank + 1, indexing, lambda a, _, s: [s + a])
    return builder.cast(builder.elementwise(body, wide, sums), x.dtype)


def _wide(x: Tensor) -> Tensor:
    return builder.cast(x, x.dtype.working)


def _channel_axis(x: Tensor, layout: str | None) -> int:
    require(x.rank >= 2, f"needs a batch and channels, got {x}")
    return layout_for(x.rank, layout).index("C") if layout else 1


def _per_channel(name: str, values: Tensor, x: Tensor, channel: int) -> Tensor:
    """A parameter in the working dtype, shaped to broadcast to x."""
    require(
        values.shape in ((), (x.shape[channel],)),
        f"{name} needs a value for each of the {x.shape[channel]} channels of {x}, got {values}",
    )
    shape = [*values.shape, *[1] * (x.rank - 1 - channel)] if values.rank else []
    return builder.cast(builder.reshape(values, shape), x.dtype.working)


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centre = mean_over(x, axes, x.dtype, keepdims=True)
    return _over_rms(builder.elementwise(operator.sub, x, centre), axes, epsilon)


def _over_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    squares = builder.elementwise(lambda a: a * a, x)
    return _divided(x, mean_over(squares, axes, x.dtype, keepdims=True), epsilon)


def _divided(x: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    require(epsilon >= 0, f"epsilon must not be negative, got {epsilon}")
    return builder.elementwise(lambda a, v: a * (v + epsilon).apply("math.rsqrt"), x, variance)


def _affine(y: Tensor, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    """y * scale + bias, in the dtype of x."""
    for name, values, apply in (("scale", scale, operator.mul), ("bias", bias, operator.add)):
        if values:
            require_broadcasts(name, values, x.shape)
            y = builder.elementwise(apply, y, builder.cast(values, y.dtype))
    return builder.cast(y, x.dtype)


def _affine_per_channel(
    y: Tensor, x: Tensor, scale: Tensor | None, bias: Tensor | None, channel: int
) -> Tensor:
    scale = scale and _per_channel("scale", scale, x, channel)
    return _affine(y, x, scale, bias and _per_channel("bias", bias, x, channel))
