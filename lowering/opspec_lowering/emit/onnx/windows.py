"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit import guards
from opspec_lowering.emit.onnx.model import OLDEST_OPSET, Onnx, entry
from opspec_lowering.graph.attributes import Ints, Padding
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.windows import Axis, walk, walk_back, walk_pool
from opspec_lowering.ops.indexing import as_index
from opspec_lowering.ops.record import need
from opspec_lowering.ops.tensor import Tensor


def _unless_all(default: int, numbers: list[int]) -> list[int] | None:
    return None if set(numbers) == {default} else numbers


def _geometry(axes: Sequence[Axis], padding: Padding = ()) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "kernel_shape": [axis.window for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": _unless_all(1, [axis.dilation for axis in axes]),
    }
    # With a longer stride, its formula may give a negative padding.
    is_agreed = all((axis.out - 1) * axis.stride + axis.span >= axis.size for axis in axes)
    if padding in ("same_upper", "same_lower") and is_agreed:
        return attributes | {"auto_pad": str(padding).upper()}
    return attributes | {"pads": _unless_all(0, [a.before for a in axes] + [a.after for a in axes])}


@entry
def conv(
    t: Onnx,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    geometry = _geometry(walk(x.shape[2:], w.shape[2:], padding, stride, dilation), padding)
    if x.dtype.is_float:
        return t.node("Conv", x, w, bias, group=groups, **geometry)
    y = t.node("ConvInteger", x, w, group=groups, **geometry)
    return y if bias is None else y + t.unsqueeze(bias.to(I32), range(1, y.rank - 1))


@entry
def conv_transpose(
    t: Onnx,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    output_padding: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    axes = walk_back(x.shape[2:], w.shape[2:], padding, stride, dilation, output_padding)
    extra = [axis.overhang(n) + axis.after for axis, n in zip(axes, x.shape[2:], strict=True)]
    return t.node(
        "ConvTranspose", x, w, bias, group=groups, output_padding=extra, **_geometry(axes)
    )


def _pooling(
    x: Tensor, window: Ints, stride: Ints | None, padding: Padding, dilation: Ints, ceil_mode: bool
) -> dict[str, Any]:
    written, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    need(not guards.has_empty_window(axes))  # it says nothing of those
    rounds_up = ceil_mode and not isinstance(padding, str)
    # Only from opset 22 on is a last window dropped that starts in the padding.
    since = 22 if rounds_up and not _rounds_up_plainly(written, axes) else OLDEST_OPSET
    return _geometry(written, padding) | {"ceil_mode": rounds_up or None, "since": since}


@entry
def max_pool(
    t: Onnx, x: Tensor, window: Ints, stride: Any, padding: Padding, dilation: Ints, ceil_mode: bool
) -> Tensor:
    attributes = _pooling(x, window, stride, padding, dilation, ceil_mode)
    return guards.take_largest_with_nan(x, lambda a: t.node("MaxPool", a, **attributes))


@entry
def avg_pool(
    t: Onnx,
    x: Tensor,
    window: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    count_include_pad: bool,
    ceil_mode: bool,
) -> Tensor:
    attributes = _pooling(x, window, stride, padding, dilation, ceil_mode)
    return t.node("AveragePool", x, count_include_pad=count_include_pad, **attributes)


@entry
def lp_pool(
    t: Onnx,
    x: Tensor,
    window: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    p: int,
    ceil_mode: bool,
) -> Tensor:
    return t.node("LpPool", x, p=p, **_pooling(x, window, stride, padding, dilation, ceil_mode))


@entry
def roi_align(
    t: Onnx,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    size: Ints,
    sampling_ratio: int,
    spatial_scale: float,
    mode: str,
    half_pixel: bool,
) -> Tensor:
    need(rois.dtype == x.dtype, "it with regions of another dtype")
    images, last = as_index(batch_indices), x.shape[0] - 1
    return t.node(
        "RoiAlign",
        x,
        rois,
        images if batch_indices.is_within(0, int(last)) else t.clip(images, 0, last),
        output_height=size[0],
        output_width=size[-1],
        sampling_ratio=sampling_ratio,
        spatial_scale=float(spatial_scale),
        mode=mode,
        coordinate_transformation_mode="half_pixel" if half_pixel else "output_half_pixel",
    )


def _rounds_up_plainly(written: Sequence[Axis], axes: Sequence[Axis]) -> bool:
    """Whether no window of `ceil_mode` is dropped for starting in the padding."""
    rests = (a.size + a.before + a.after - a.span for a in written)
    return all(-(-n // a.stride) + 1 == a.out for n, a in zip(rests, axes, strict=True))
