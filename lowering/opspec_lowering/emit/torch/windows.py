"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit import guards
from opspec_lowering.emit.torch.source import Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints, Padding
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
    x, geometry = _pad_evenly(x, walk(x.shape[2:], w.shape[2:], padding, stride, dilation))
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

    if all(0 <= axis.before + n < axis.stride for axis, n in pairs):
        return transposed(t.result, [a.before for a in axes], [a.before + n for a, n in pairs])
    image = (axis.before + axis.size - min(n, 0) for axis, n in pairs)
    type_ = TensorType(x.dtype, (*t.result.shape[:2], *image))
    whole = transposed(type_, [0] * len(axes), [max(n, 0) for n in beyond])
    return whole[(..., *(slice(axis.before, axis.before + axis.size) for axis in axes))]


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
    need(x.dtype.is_float and not guards.has_empty_window(axes))
    sizes = {"kernel_size": [a.window for a in axes], "padding": [a.before for a in written]}
    rounds_up = any(a.out != b.out for a, b in zip(written, axes, strict=True))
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
    need(x.dtype.is_float, f"max_pool of {x.dtype}")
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
    need(all(n >= k for n, k in zip(x.shape[2:], attributes["kernel_size"], strict=True)))
    function = f"F.avg_pool{x.rank - 2}d"
    return t.python(function, x, **attributes, count_include_pad=count_include_pad)
