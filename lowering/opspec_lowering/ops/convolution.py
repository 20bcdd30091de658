"""Convolution, its transpose, and its gradients, which are its other directions."""

from typing import Any, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    NO_PADDING,
    BlockedLayout,
    Ints,
    Padding,
)
from opspec_lowering.graph.dtypes import (
    I32,
    DType,
)
from opspec_lowering.graph.extents import (
    larger,
)
from opspec_lowering.graph.layouts import Storage, spatial_axes
from opspec_lowering.graph.windows import (
    walk,
    walk_back,
)
from opspec_lowering.ops.convolution_plan import (
    Stored,
    count_channels,
    plan_convolution,
    read_image_layout,
)
from opspec_lowering.ops.record import Gradients, Operand, composite, need, primitive
from opspec_lowering.ops.rules import (
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait

# The form in which IREE gets it.
Form = Literal["named", "generic", "im2col"]


@primitive(Trait.PRODUCT)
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
) -> TensorType:
    """Cross-correlation in 1D to 3D. w is [K, C/groups, ...]; the bias, [K], is the
    accumulator's first value. `in_channels` and `out_channels` say where the padding of a blocked
    layout begins. `lowering` is the form that IREE gets; `trim` cuts input that no window reads."""
    return plan_convolution("conv", locals()).result


@conv.def_formula
def _conv_formula(
    ops: Ops,
    result: TensorType,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    need(x.dtype != result.dtype, f"a convolution of {x.dtype}")
    wide_bias = None if bias is None else bias.to(I32)
    return ops.conv(x.to(I32), w.to(I32), wide_bias, padding, stride, dilation, groups)


@conv.def_gradient()
def _conv_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, **given: Any
) -> Gradients:
    return {
        "x": ops.conv_backward_data(dz, w, x.shape, **_share_attributes(given, bias)),
        "w": ops.conv_backward_weights(x, dz, w.shape, **_share_attributes(given, bias)),
        "bias": _bias_gradient(ops, dz, bias, given),
    }


@primitive(Trait.PRODUCT)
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
) -> TensorType:
    """Transposed convolution. w is [C, K/groups, ...]. `padding` is cut from the result and
    `output_padding` added to its end; same_upper and same_lower give `stride` times x's extents."""
    return plan_convolution("conv_transpose", locals()).result


@conv_transpose.def_gradient()
def _conv_transpose_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, **given: Any
) -> Gradients:
    """It is the data gradient of a convolution from z's space to x's."""
    spatial, layout = spatial_axes(x.rank, given["layout"]), given["layout"]
    of_x, of_w, of_z = (
        Storage.named(given[name] or layout, spatial)
        for name in ("layout", "filter_layout", "out_layout")
    )
    image, window = of_x.room(x.shape, "x")[2:], of_w.room(w.shape, "w")[2:]
    steps = (given[name] for name in ("padding", "stride", "dilation", "output_padding"))
    sides, reached = [], dz
    for letter, count, a in zip(
        of_z.standard[2:], image, walk_back(image, window, *steps), strict=True
    ):
        # `output_padding` may leave an end that no tap writes.
        end = (count - 1) * a.stride + a.span - a.before
        if end + a.stride <= a.size:
            reached = reached.narrow(of_z.order.index(letter), 0, larger(end, 1))
        sides.append([a.before, larger(end - a.size, 0)])
    own = _share_attributes(given, bias)
    own |= {"in_channels": own["out_channels"], "out_channels": own["in_channels"]}
    own |= {"layout": str(of_z), "filter_layout": str(of_w), "out_layout": str(of_x)}
    own |= {"padding": sides}
    del own["output_padding"]
    return {
        "x": ops.conv(reached, w, **own),
        "w": ops.conv_backward_weights(reached, x, w.shape, **own),
        "bias": _bias_gradient(ops, dz, bias, given),
    }


@primitive(Trait.PRODUCT)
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
) -> TensorType:
    """The gradient of `conv` with respect to x, whose shape as laid out is `shape`. The other
    attributes are those of the forward op, so dy is in `out_layout`."""
    return plan_convolution("conv_backward_data", locals()).result


@conv_backward_data.def_formula
def _conv_backward_data_formula(
    ops: Ops,
    dy: Tensor,
    w: Tensor,
    shape: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    axes = walk(shape[2:], w.shape[2:], padding, stride, dilation)
    extra = [max(axis.overhang(axis.out), 0) for axis in axes]
    cut = [(axis.before, max(-axis.overhang(axis.out), 0)) for axis in axes]
    return ops.conv_transpose(dy, w, None, extra, cut, stride, dilation, groups)


@conv_backward_data.def_gradient()
def _conv_backward_data_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, dy: Tensor, w: Tensor, **given: Any
) -> Gradients:
    return {
        "dy": ops.conv(dz, w, **_share_attributes(given)),
        "w": ops.conv_backward_weights(dz, dy, w.shape, **_share_attributes(given)),
    }


@primitive(Trait.PRODUCT)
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
) -> TensorType:
    """The gradient of `conv` with respect to w, whose shape as laid out is `shape`. The other
    attributes are those of the forward op, so dy is in `out_layout`."""
    return plan_convolution("conv_backward_weights", locals()).result


@conv_backward_weights.def_formula
def _conv_backward_weights_formula(
    ops: Ops,
    x: Tensor,
    dy: Tensor,
    shape: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    """A convolution of x by dy, with the batch in the place of the channels."""
    axes = walk(x.shape[2:], shape[2:], padding, stride, dilation)
    batch, _, *image = x.shape
    split = ops.reshape(x, [batch, groups, shape[1], *image])
    moved = ops.transpose(split, [2, 1, 0, *range(3, split.rank)])
    swap = [1, 0, *range(2, x.rank)]
    joined = ops.reshape(moved, [shape[1], groups * batch, *image])
    dw = ops.conv(
        joined, ops.transpose(dy, swap), None, [a.sides for a in axes], dilation, stride, groups
    )
    return ops.transpose(dw, swap)[[slice(extent) for extent in shape]]


@conv_backward_weights.def_gradient()
def _conv_backward_weights_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, dy: Tensor, **given: Any
) -> Gradients:
    return {
        "x": ops.conv_backward_data(dy, dz, x.shape, **_share_attributes(given)),
        "dy": ops.conv(x, dz, **_share_attributes(given)),
    }


@composite(Trait.SUM)
def conv_backward_bias(
    ops: Ops,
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
    name, own = "out_layout" if out_layout else "layout", out_layout or layout
    stored = Stored("dy", dy.shape, read_image_layout(own, spatial_axes(dy.rank, own, name), name))
    count_channels("out_channels", out_channels, [(stored, "C", 1)])
    plain = ops.relayout(dy, own, None, out_channels)
    return ops.reduce_sum(plain, [0, *range(2, plain.rank)], False, accumulate, out)


@conv_backward_bias.def_gradient()
def _conv_backward_bias_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, dy: Tensor, **given: Any
) -> Gradients:
    layout = given["out_layout"] or given["layout"]
    channels = ops.reshape(dz, [1, z.shape[0], *[1] * spatial_axes(dy.rank, layout)])
    return {"dy": ops.relayout(channels, out_layout=layout)}


@primitive(Trait.REARRANGEMENT)
def relayout(
    x: Tensor,
    layout: BlockedLayout | None = None,
    out_layout: BlockedLayout | None = None,
    channels: int | None = None,
    filters: int | None = None,
) -> TensorType:
    """x, which is in `layout`, in `out_layout`; each is channels first if left out. `channels`
    and `filters` are the extents of C and N without the padding of blocks. New padding is zero."""
    spatial = spatial_axes(x.rank, layout)
    source = Stored("x", x.shape, Storage.named(layout, spatial))
    leading = count_leading(source, channels, filters)
    target = Storage.named(out_layout, spatial, "out_layout")
    return TensorType(x.dtype, target.stored([*leading, *source.room[2:]]))


def count_leading(x: Stored, channels: int | None, filters: int | None) -> tuple[int, int]:
    """The extents of N and C, without the padding of blocks."""
    rows = count_channels("filters", filters, [(x, "N", 1)])
    return rows, count_channels("channels", channels, [(x, "C", 1)])


@relayout.def_formula
def _relayout_formula(
    ops: Ops,
    result: TensorType,
    x: Tensor,
    layout: str | None,
    out_layout: str | None,
    channels: int | None,
    filters: int | None,
) -> Tensor:
    spatial = spatial_axes(x.rank, layout)
    source, target = Storage.named(layout, spatial), Storage.named(out_layout, spatial)
    room = source.room(x.shape, "x")
    x = _permute(ops, x, _group_blocks(source))
    x = ops.reshape(x, room) if source.blocks else x
    counts = zip((filters, channels), room, strict=False)
    cuts = [slice(None if count in (None, whole) else count) for count, whole in counts]
    x = x[cuts] if cuts != [slice(None)] * 2 else x
    order, stored = _group_blocks(target), result.shape
    if target.blocks:
        missing = [(0, -x.shape[axis] % target.block(letter)) for axis, letter in enumerate("NC")]
        x = ops.pad(x, missing, axes=[0, 1]) if missing != [(0, 0)] * 2 else x
        x = ops.reshape(x, [stored[axis] for axis in order])
    return _permute(ops, x, [order.index(axis) for axis in range(len(order))])


@relayout.def_gradient()
def _relayout_gradient(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    x: Tensor,
    layout: str | None,
    out_layout: str | None,
    channels: int | None,
    filters: int | None,
) -> Gradients:
    room = Storage.named(layout, spatial_axes(x.rank, layout)).room(x.shape, "x")
    counts = (room[1] if channels is None else channels, room[0] if filters is None else filters)
    return {"x": ops.relayout(dz, out_layout, layout, *counts)}


def _group_blocks(storage: Storage) -> list[int]:
    """The stored axes in N, C, spatial order, each followed by its blocks."""
    letters = storage.order + "".join(letter for letter, _ in storage.blocks)
    return sorted(range(len(letters)), key=lambda axis: storage.standard.index(letters[axis]))


def _permute(ops: Ops, x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else ops.transpose(x, order)


def _bias_gradient(
    ops: BackwardOps, dz: Tensor, bias: Tensor | None, given: dict[str, Any]
) -> Tensor | None:
    if bias is None:
        return None
    layout = given["out_layout"] or given["layout"]
    return ops.conv_backward_bias(dz, layout, out_channels=bias.shape[0])


def _share_attributes(given: dict[str, Any], bias: Tensor | None = None) -> dict[str, Any]:
    """The attributes that all three directions take."""
    own = {name: value for name, value in given.items() if name not in ("out", "shape")}
    is_blocked = any(map(str.isdigit, given["filter_layout"] or given["layout"] or ""))
    return own | {"out_channels": bias.shape[0]} if is_blocked and bias is not None else own
