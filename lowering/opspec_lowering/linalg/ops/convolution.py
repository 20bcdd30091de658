"""Convolution, its transpose and its gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

from opspec_lowering.graph import Shape
from opspec_lowering.graph.attributes import NO_PADDING, BlockedLayout, Ints, Padding, shown
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.layouts import Storage, spatial_axes
from opspec_lowering.graph.windows import Axis, require_fit, walk, walk_back
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.ops.correlation import Form
from opspec_lowering.linalg.ops.directions import Convolution
from opspec_lowering.linalg.ops.lettered import Lettered, packed, unpacked
from opspec_lowering.linalg.ops.rules import accumulation, require_number
from opspec_lowering.linalg.registry import Operand, op


@dataclass(frozen=True)
class Stored:
    """One of an op's tensors, by the shape that it is stored in."""

    name: str
    shape: Shape
    storage: Storage

    @property
    def room(self) -> list[int]:
        return self.storage.room(self.shape, self.name)

    def __str__(self) -> str:
        return f"{self.name} {[int(n) for n in self.shape]} in {self.storage}"


def activations(layout: str | None, spatial: int, name: str = "layout") -> Storage:
    storage = Storage.named(layout, spatial, name)
    require(
        all(letter == "C" for letter, _ in storage.blocks),
        f"{name} {layout} has blocks of the batch; only a filter may have blocks of N",
    )
    return storage


def storages(
    spatial: int, layout: str | None, filter_layout: str | None, out_layout: str | None
) -> tuple[Storage, Storage, Storage]:
    return (
        activations(layout, spatial),
        Storage.named(filter_layout or layout, spatial, "filter_layout"),
        activations(out_layout or layout, spatial, "out_layout"),
    )


def channel_count(
    name: str,
    given: int | None,
    holders: Sequence[tuple[Stored, str, int]],
    most: Sequence[int] = (),
) -> int:
    """The channels that tensors share. A holder is a tensor, its axis, and the number of groups
    if that axis spans one group. Where all have blocks, as many as fit, unless `given`."""
    rooms = [tensor.room["NC".index(letter)] * groups for tensor, letter, groups in holders]
    blocks = [tensor.storage.block(letter) for tensor, letter, _ in holders]
    plain = [room for room, block in zip(rooms, blocks, strict=True) if block == 1]
    count = given if given is not None else plain[0] if plain else min([*rooms, *most])
    require(count >= 0, f"{name} must not be negative, got {count}")
    listed = " and ".join(str(tensor) for tensor, _, _ in holders)
    hint = f"; if the blocks end in padding, give {name}" if not plain and given is None else ""
    for (tensor, _, groups), room, block in zip(holders, rooms, blocks, strict=True):
        require(
            count % groups == 0 and room // groups - block < count // groups <= room // groups,
            f"there are {count} {name.replace('_', 'put ')}, so {tensor.name} needs "
            + (f"{count}/groups of them with groups={groups}" if groups > 1 else "that many")
            + (f", rounded up to blocks of {block}" if block > 1 else "")
            + f"; got {listed}{hint}",
        )
    return count


def _require_groups(groups: int, channels: int = 0, name: str = "") -> None:
    require(groups >= 1, f"groups must be at least 1, got {groups}")
    require(channels % groups == 0, f"groups={groups} must divide the {channels} {name} channels")


def _result(y: Lettered, dtype: DType, storage: Storage) -> Tensor:
    return packed(Lettered(builder.cast(y.tensor, dtype), y.letters), storage)


@op
def conv(
    x: Operand,
    w: Operand,
    bias: Tensor | None = None,
    padding: Padding = NO_PADDING,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    groups: int = 1,
    layout: BlockedLayout | None = None,
    filter_layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    accumulate: DType | None = None,
    out: DType | None = None,
    in_channels: int | None = None,
    out_channels: int | None = None,
    lowering: Form = "named",
    trim: bool = True,
) -> Tensor:
    """Cross-correlation in 1D to 3D. w is [K, C/groups, ...]; the bias, [K], is the
    accumulator's first value. `in_channels` and `out_channels` say where the padding of a blocked
    layout begins. `lowering` is the form that IREE gets; `trim` cuts input that no window reads."""
    require_number(x)
    _require_groups(groups)
    of_x, of_w, of_y = storages(spatial_axes(x.rank, layout), layout, filter_layout, out_layout)
    image, filters = Stored("x", x.shape, of_x), Stored("w", w.shape, of_w)
    c = channel_count("in_channels", in_channels, [(image, "C", 1), (filters, "C", groups)])
    k = channel_count("out_channels", out_channels, [(filters, "N", 1)], bias.shape if bias else ())
    _require_groups(groups, k, "output")
    axes = walk(image.room[2:], filters.room[2:], padding, stride, dilation)
    require_fit(axes)
    total, result = accumulation(x.dtype, accumulate, out)
    y = Convolution(axes, groups, total, lowering, trim).forward(
        unpacked(x, of_x, [0, c]), unpacked(w, of_w, [k, c // groups]), bias, of_y
    )
    return _result(y, result, of_y)


@op
def conv_transpose(
    x: Operand,
    w: Operand,
    bias: Tensor | None = None,
    output_padding: Ints = (0,),
    padding: Padding = NO_PADDING,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    groups: int = 1,
    layout: BlockedLayout | None = None,
    filter_layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    accumulate: DType | None = None,
    out: DType | None = None,
    in_channels: int | None = None,
    out_channels: int | None = None,
    lowering: Form = "named",
    trim: bool = True,
) -> Tensor:
    """Transposed convolution. w is [C, K/groups, ...]. `padding` is cut from the result and
    `output_padding` added to its end; same_upper and same_lower give `stride` times x's extents."""
    require_number(x)
    _require_groups(groups)
    of_x, of_w, of_y = storages(spatial_axes(x.rank, layout), layout, filter_layout, out_layout)
    image, filters = Stored("x", x.shape, of_x), Stored("w", w.shape, of_w)
    c = channel_count("in_channels", in_channels, [(image, "C", 1), (filters, "N", 1)])
    _require_groups(groups, c, "input")
    most = bias.shape if bias else ()
    k = channel_count("out_channels", out_channels, [(filters, "C", groups)], most)
    axes = walk_back(image.room[2:], filters.room[2:], padding, stride, dilation, output_padding)
    total, result = accumulation(x.dtype, accumulate, out)
    y = Convolution(axes, groups, total, lowering, trim).backward_data(
        unpacked(x, of_x, [0, c]), unpacked(w, of_w, [c, k // groups]), bias, of_y
    )
    return _result(y, result, of_y)


@op
def conv_backward_data(
    dy: Operand,
    w: Operand,
    shape: Ints,
    padding: Padding = NO_PADDING,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    groups: int = 1,
    layout: BlockedLayout | None = None,
    filter_layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    accumulate: DType | None = None,
    out: DType | None = None,
    in_channels: int | None = None,
    out_channels: int | None = None,
    lowering: Form = "named",
    trim: bool = True,
) -> Tensor:
    """The gradient of `conv` with respect to x, whose shape as laid out is `shape`. The other
    attributes are those of the forward op, so dy is in `out_layout`."""
    require_number(dy)
    _require_extents(shape)
    spatial = spatial_axes(dy.rank, out_layout or layout, "out_layout")
    of_x, of_w, of_y = storages(spatial, layout, filter_layout, out_layout)
    three = Stored("shape", shape, of_x), Stored("w", w.shape, of_w), Stored("dy", dy.shape, of_y)
    c, k = _gradient_channels(*three, groups, in_channels, out_channels)
    axes = _gradient_axes(*three, padding, stride, dilation)
    total, result = accumulation(dy.dtype, accumulate, out)
    dx = Convolution(axes, groups, total, lowering, trim).backward_data(
        unpacked(dy, of_y, [0, k]), unpacked(w, of_w, [k, c // groups]), None, of_x
    )
    return _result(dx, result, of_x)


@op
def conv_backward_weights(
    x: Operand,
    dy: Operand,
    shape: Ints,
    padding: Padding = NO_PADDING,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    groups: int = 1,
    layout: BlockedLayout | None = None,
    filter_layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    accumulate: DType | None = None,
    out: DType | None = None,
    in_channels: int | None = None,
    out_channels: int | None = None,
    lowering: Form = "named",
    trim: bool = True,
) -> Tensor:
    """The gradient of `conv` with respect to w, whose shape as laid out is `shape`. The other
    attributes are those of the forward op, so dy is in `out_layout`."""
    require_number(x)
    _require_extents(shape)
    of_x, of_w, of_y = storages(spatial_axes(x.rank, layout), layout, filter_layout, out_layout)
    three = Stored("x", x.shape, of_x), Stored("shape", shape, of_w), Stored("dy", dy.shape, of_y)
    c, k = _gradient_channels(*three, groups, in_channels, out_channels)
    axes = _gradient_axes(*three, padding, stride, dilation)
    total, result = accumulation(x.dtype, accumulate, out)
    dw = Convolution(axes, groups, total, lowering, trim).backward_weights(
        unpacked(x, of_x, [0, c]), unpacked(dy, of_y, [0, k]), of_w.order
    )
    return _result(dw, result, of_w)


@op
def conv_backward_bias(
    dy: Tensor,
    layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    accumulate: DType | None = None,
    out: DType | None = None,
    out_channels: int | None = None,
) -> Tensor:
    """The gradient of `conv` with respect to the bias: dy, which is in `out_layout`, summed over
    every axis but its channels."""
    require_number(dy)
    name = "out_layout" if out_layout else "layout"
    of_y = activations(
        out_layout or layout, spatial_axes(dy.rank, out_layout or layout, name), name
    )
    k = channel_count("out_channels", out_channels, [(Stored("dy", dy.shape, of_y), "C", 1)])
    total, result = accumulation(dy.dtype, accumulate, out)
    plain = unpacked(dy, of_y, [0, k])
    others = [axis for axis, letter in enumerate(plain.letters) if letter != "C"]
    return builder.cast(builder.reduce(plain.tensor, others, 0, lambda a, b: a + b, total), result)


@op
def relayout(
    x: Tensor,
    layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    channels: int | None = None,
    filters: int | None = None,
) -> Tensor:
    """x, which is in `layout`, in `out_layout`; each is channels first if left out. `channels`
    and `filters` are the extents of C and N without the padding of blocks. New padding is zero."""
    spatial = spatial_axes(x.rank, layout)
    source = Stored("x", x.shape, Storage.named(layout, spatial))
    shape = [
        channel_count("filters", filters, [(source, "N", 1)]),
        channel_count("channels", channels, [(source, "C", 1)]),
    ]
    target = Storage.named(out_layout, spatial, "out_layout")
    return packed(unpacked(x, source.storage, shape), target)


def _require_extents(shape: Shape) -> None:
    require(min(shape, default=0) >= 0, f"shape must not be negative, got {shown(shape)}")


def _gradient_channels(
    x: Stored, w: Stored, dy: Stored, groups: int, in_channels: int | None, out_channels: int | None
) -> tuple[int, int]:
    _require_groups(groups)
    c = channel_count("in_channels", in_channels, [(x, "C", 1), (w, "C", groups)])
    k = channel_count("out_channels", out_channels, [(dy, "C", 1), (w, "N", 1)])
    _require_groups(groups, k, "output")
    return c, k


def _gradient_axes(
    x: Stored, w: Stored, dy: Stored, padding: Padding, stride: Ints, dilation: Ints
) -> list[Axis]:
    axes = walk(x.room[2:], w.room[2:], padding, stride, dilation)
    require_fit(axes)
    wanted = dy.storage.stored([x.room[0], dy.room[1], *(axis.out for axis in axes)])
    require(
        wanted == dy.shape,
        f"the forward op on {x} and {w} gives {[int(n) for n in wanted]}, but got {dy}",
    )
    return axes
