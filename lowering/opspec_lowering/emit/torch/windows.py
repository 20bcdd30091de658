"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit import guards
from opspec_lowering.emit.torch.source import Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import NO_PADDING, Ints, Padding
from opspec_lowering.graph.windows import Axis, list_steps, walk, walk_back, walk_pool
from opspec_lowering.ops.pooling import pad_image
from opspec_lowering.ops.record import need
from opspec_lowering.ops.tensor import Tensor


def _pad_evenly(x: Tensor, axes: Sequence[Axis]) -> tuple[Tensor, dict[str, Any]]:
    """Its convolutions pad both sides alike."""
    if all(axis.before == axis.after for axis in axes):
        return x, _static(list_steps(axes) | {"padding": [axis.before for axis in axes]})
    return pad_image(x, axes), _static(list_steps(axes))


def _static(attributes: dict[str, list[int]]) -> dict[str, Any]:
    return {name: list(map(int, numbers)) for name, numbers in attributes.items()}


@entry
def conv(
    t: Torch,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    need(x.dtype == t.result.dtype)
    axes = walk(x.shape[2:], w.shape[2:], padding, stride, dilation)
    if padding == "same_upper" and all(axis.stride == 1 for axis in axes):
        geometry = _static(list_steps(axes)) | {"padding": "same"}
    else:
        x, geometry = _pad_evenly(x, axes)
    return t.python(f"F.conv{x.rank - 2}d", x, w, bias, **geometry, groups=groups)


@entry
def conv_transpose(
    t: Torch,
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
    beyond = [axis.overhang(n) for axis, n in zip(axes, x.shape[2:], strict=True)]
    pairs = list(zip(axes, beyond, strict=True))

    def transposed(type_: TensorType, cut: list[int], extra: list[int]) -> Tensor:
        geometry = _static(list_steps(axes) | {"padding": cut, "output_padding": extra})
        function = f"F.conv_transpose{x.rank - 2}d"
        return t.python(function, x, w, bias, type=type_, **geometry, groups=groups)

    if all(0 <= axis.before + n < max(axis.stride, axis.dilation) for axis, n in pairs):
        return transposed(t.result, [a.before for a in axes], [a.before + n for a, n in pairs])
    image = (axis.before + axis.size - min(n, 0) for axis, n in pairs)
    type_ = TensorType(x.dtype, (*t.result.shape[:2], *image))
    whole = transposed(type_, [0] * len(axes), [max(n, 0) for n in beyond])
    return whole[(..., *(slice(axis.before, axis.before + axis.size) for axis in axes))]


@entry
def conv_backward_data(
    t: Torch,
    dy: Tensor,
    w: Tensor,
    shape: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    axes = walk(shape[2:], w.shape[2:], padding, stride, dilation)
    need(dy.dtype.is_float and all(axis.before == axis.after for axis in axes))
    function, geometry = f"torch.nn.grad.conv{dy.rank - 2}d_input", _pad_evenly(dy, axes)[1]
    return t.python(function, shape, w, dy, **geometry, groups=groups)


@entry
def conv_backward_weights(
    t: Torch,
    x: Tensor,
    dy: Tensor,
    shape: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    need(x.dtype.is_float)
    x, geometry = _pad_evenly(x, walk(x.shape[2:], shape[2:], padding, stride, dilation))
    function = f"torch.nn.grad.conv{x.rank - 2}d_weight"
    return t.python(function, x, shape, dy, **geometry, groups=groups)


def _pooling(
    x: Tensor, window: Ints, stride: Ints | None, padding: Padding, dilation: Ints, ceil_mode: bool
) -> dict[str, Any]:
    written, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    need(all(a.before == a.after and 2 * a.before <= a.window for a in written))
    need(not guards.has_empty_window(axes))
    sizes = {"kernel_size": [a.window for a in axes], "padding": [a.before for a in written]}
    rounds_up = ceil_mode and not isinstance(padding, str)
    return _static(sizes | list_steps(axes)) | {"ceil_mode": rounds_up}


@entry
def max_pool(
    t: Torch,
    x: Tensor,
    window: Ints,
    stride: Any,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    need(x.dtype.is_float or x.rank > 3, f"max_pool1d of {x.dtype}")
    attributes = _pooling(x, window, stride, padding, dilation, ceil_mode)
    return t.python(f"F.max_pool{x.rank - 2}d", x, **attributes)


@entry
def avg_pool(
    t: Torch,
    x: Tensor,
    window: Ints,
    stride: Ints | None,
    padding: Padding,
    count_include_pad: bool,
    ceil_mode: bool,
) -> Tensor:
    attributes = _pooling(x, window, stride, padding, (1,), ceil_mode)
    del attributes["dilation"]
    sizes = zip(x.shape[2:], attributes["kernel_size"], strict=True)
    need(x.rank < 5 or all(n >= k for n, k in sizes))  # avg_pool3d does not count its padding here
    function = f"F.avg_pool{x.rank - 2}d"
    return t.python(function, x, **attributes, count_include_pad=count_include_pad)


@entry
def lp_pool(
    t: Torch, x: Tensor, window: Ints, stride: Ints | None, p: int, ceil_mode: bool
) -> Tensor:
    attributes = _pooling(x, window, stride, NO_PADDING, (1,), ceil_mode)
    del attributes["dilation"], attributes["padding"]
    if x.rank == 3:
        attributes["kernel_size"] = attributes["kernel_size"][0]
    need(p % 2 == 0 or x.is_within(0, math.inf))  # it takes no magnitudes
    return t.python(f"F.lp_pool{x.rank - 2}d", x, p, **attributes)
