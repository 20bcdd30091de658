"""Open Image Denoise's convolution block, whole or in the stages that it splits into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import BlockedLayout
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.layouts import Storage
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Reader, Scalar, Tensor
from opspec_lowering.linalg.ops.activations import relu
from opspec_lowering.linalg.ops.convolution import (
    Stored,
    activations,
    channel_count,
    conv,
    relayout,
)
from opspec_lowering.linalg.ops.correlation import Form
from opspec_lowering.linalg.ops.lettered import Lettered
from opspec_lowering.linalg.ops.pooling import max_pool
from opspec_lowering.linalg.ops.rules import require_float
from opspec_lowering.linalg.registry import ByName, Operand, op


@op
def conv_block(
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
    activations(layout, 2).room(x.shape, "x")
    require(weight.rank == 4, f"{name}.weight must have rank 4, [K, C, H, W], got {weight}")
    require(bias.rank == 1, f"{name}.bias must have rank 1, got {bias}")
    block = _Block(
        name, skip, weight, bias, activation, fusion, layout, filter_layout, channels, lowering
    )
    return builder.staged(x, block.stages(), name, fusion)


@dataclass(frozen=True)
class _Block:
    """The op's arguments, less x, and less `file`, whose tensors are found by now."""

    name: str
    skip: Tensor | None
    weight: Tensor
    bias: Tensor
    activation: str
    fusion: str
    layout: str | None
    filter_layout: str | None
    channels: int | None
    lowering: Form

    @property
    def storage(self) -> Storage:
        return activations(self.layout, 2)

    def stages(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """The steps from x to the result, by name."""
        name, storage = self.name, self.storage
        if self.fusion == "upsample":
            return {f"{name}_upsample": lambda x: _upsampled(x, storage), name: self._convolved}
        if self.fusion == "pool":
            return {name: self._convolved, f"{name}_pool": lambda y: _pooled(y, storage)}
        return {name: self._convolved}

    def _convolved(self, x: Tensor) -> Tensor:
        x, weight = _sources(x, self.skip, self.weight, self.storage, self.channels)
        # Behind a barrier, since a real engine repacks its weights once, when it loads them.
        layout = self.filter_layout
        filters = builder.barrier(relayout(weight, out_layout=layout)) if layout else weight
        y = conv(
            x,
            filters,
            self.bias,
            padding="same_upper",
            layout=self.layout,
            filter_layout=layout or "NCHW",
            in_channels=weight.shape[1],
            out_channels=weight.shape[0],
            lowering=self.lowering,
        )
        return relu(y) if self.activation == "relu" else y


def _sources(
    x: Tensor, skip: Tensor | None, weight: Tensor, storage: Storage, channels: int | None
) -> tuple[Tensor, Tensor]:
    """x and `skip` side by side, each in whole blocks, and the weight to match."""
    first, total = Stored("x", x.shape, storage), weight.shape[1]
    if skip is None:
        holders = [(Stored("the weight", weight.shape, Storage("NCHW")), "C", 1), (first, "C", 1)]
        channel_count("channels", channels, holders)
        return x, weight
    second, block = Stored("skip", skip.shape, storage), storage.block("C")
    require(
        first.room[:1] + first.room[2:] == second.room[:1] + second.room[2:],
        f"the sources must have the same batch and image, after any upsampling; got {first} and "
        f"{second}",
    )
    own = channel_count("channels", channels, [(first, "C", 1)])
    require(
        second.room[1] - block < total - own <= second.room[1],
        f"the weight {weight} has {total} input channels, which must be those of {first} and "
        f"{second} together"
        + ("; if x's blocks end in padding, give channels" if block > 1 else ""),
    )
    if gap := first.room[1] - own:
        x = relayout(x, str(storage), str(storage), own)  # its padding may hold anything
        front, back = (
            builder.extract_slice(weight, [0, at, 0, 0], [weight.shape[0], n, *weight.shape[2:]])
            for at, n in ((0, own), (own, total - own))
        )
        front = builder.pad(front, [(0, 0), (0, gap), (0, 0), (0, 0)], 0)
        weight = builder.concat([front, back], 1)
    return builder.concat([x, skip], storage.order.index("C")), weight


def _upsampled(x: Tensor, storage: Storage) -> Tensor:
    doubled = [storage.order.index(letter) for letter in "HW"]

    def nearest(at: list[Scalar], source: Reader) -> Scalar:
        return source[[i / 2 if axis in doubled else i for axis, i in enumerate(at)]]

    shape = tuple(2 * n if axis in doubled else n for axis, n in enumerate(x.shape))
    return builder.generate(TensorType(x.dtype, shape), nearest, x)


def _pooled(y: Tensor, storage: Storage) -> Tensor:
    height, width = storage.room(y.shape, "the result")[2:]
    require(
        height % 2 == width % 2 == 0,
        f"pooling needs an even height and width, got {height}x{width}",
    )
    if not storage.blocks:
        return max_pool(y, (2,), layout=storage.order)
    # As channels last, with every other outer axis in the batch.
    lanes = "".join(map(str, range(len(storage.blocks))))
    whole = Lettered(y, storage.order + lanes)
    image = whole.joined("NC", "N").joined(lanes, "C").ordered("NHWC")
    small = Lettered(max_pool(image.tensor, (2,), layout="NHWC"), "NHWC")
    small = small.split("C", lanes, [whole.extents[lane] for lane in lanes])
    small = small.split("N", "NC", [whole.extents[letter] for letter in "NC"])
    return small.ordered(whole.letters).tensor
