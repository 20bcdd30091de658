"""Open Image Denoise's convolution block."""

from dataclasses import replace
from typing import Literal

from opspec_lowering.graph.attributes import (
    BlockedLayout,
)
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.layouts import Storage
from opspec_lowering.ops.convolution import Form
from opspec_lowering.ops.convolution_plan import Stored, count_channels, read_image_layout
from opspec_lowering.ops.record import ByName, Operand, composite
from opspec_lowering.ops.rules import (
    require_float,
)
from opspec_lowering.ops.tensor import Ops, Tensor
from opspec_lowering.ops.traits import Trait


@composite(Trait.PRODUCT)
def conv_block(
    ops: Ops,
    x: Operand,
    name: str,
    skip: Operand | None = None,
    weight: ByName | None = None,
    bias: ByName | None = None,
    activation: Literal["none", "relu"] = "none",
    fusion: Literal["none", "upsample", "pool"] = "none",
    file: str | None = None,
    layout: BlockedLayout | None = None,
    filter_layout: BlockedLayout | None = None,
    channels: int | None = None,
    lowering: Form = "named",
) -> Tensor:
    """A 2D convolution that keeps the image's size, with a bias and an activation. Unless given,
    the weight, [K, C, H, W], and the bias are `name.weight` and `name.bias`, from the weights
    `file` or else the spec's tensors. `skip` is appended to x's channels. `fusion` upsamples x
    by 2 first, or max-pools the result by 2. `channels` are x's, less a block's padding."""
    if weight is None or bias is None:
        raise RuleError(f"needs {name}.weight and {name}.bias")
    require_float(x)
    storage = read_image_layout(layout, 2)
    first = Stored("x", x.shape, storage)
    image = first.room[2:]
    require(weight.rank == 4, f"{name}.weight must have rank 4, [K, C, H, W], got {weight}")
    require(bias.rank == 1, f"{name}.bias must have rank 1, got {bias}")
    Storage.named(filter_layout, 2, "filter_layout")
    if fusion == "upsample":
        image = [2 * n for n in image]
        first = replace(first, shape=storage.stored([*first.room[:2], *image]))
    own = _count_own_channels(first, skip, weight, channels)
    require(
        fusion != "pool" or image[0] % 2 == image[1] % 2 == 0,
        f"pooling needs an even height and width, got {image[0]}x{image[1]}",
    )
    y = ops.relayout(x, layout, None, own)
    y = ops.upsample(y, 2) if fusion == "upsample" else y
    if skip is not None:
        y = ops.concat([y, ops.relayout(skip, layout, None, weight.shape[1] - own)], 1)
    padding = [((n - 1) // 2, n // 2) for n in weight.shape[2:]]
    y = ops.conv(y, weight, bias, padding, lowering=lowering)
    y = ops.relu(y) if activation == "relu" else y
    return ops.relayout(ops.max_pool(y, 2) if fusion == "pool" else y, None, layout)


def _count_own_channels(
    x: Stored, skip: Tensor | None, weight: Tensor, channels: int | None
) -> int:
    """Those of the weight's input channels that are x's, and not `skip`'s."""
    if skip is None:
        holders = [(Stored("the weight", weight.shape, Storage("NCHW")), "C", 1), (x, "C", 1)]
        return count_channels("channels", channels, holders)
    second, block = Stored("skip", skip.shape, x.storage), x.storage.block("C")
    require(
        x.room[:1] + x.room[2:] == second.room[:1] + second.room[2:],
        f"the sources must have the same batch and image, after any upsampling; got {x} and "
        f"{second}",
    )
    own, total = count_channels("channels", channels, [(x, "C", 1)]), weight.shape[1]
    require(
        second.room[1] - block < total - own <= second.room[1],
        f"the weight {weight} has {total} input channels, which must be those of {x} and "
        f"{second} together"
        + ("; if x's blocks end in padding, give channels" if block > 1 else ""),
    )
    return own
