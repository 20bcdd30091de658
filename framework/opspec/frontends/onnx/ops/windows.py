"""Convolutions, pools, and the other ops that slide a window."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.attributes import PADDING
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.windows import walk
from opspec_lowering.ops.tensor import Tensor

Pairs = tuple[tuple[int, int], ...]
# Conv's, for the ops of ONNX Runtime that extend it.
CONV_ATTRIBUTES: dict[str, Any] = {"auto_pad": "NOTSET", "group": 1}
CONV_ATTRIBUTES |= dict.fromkeys(["kernel_shape", "pads", "strides", "dilations"], list[int])


def _read_pads(node: OnnxNode, count: int) -> Pairs:
    pads = node["pads"] or [0] * 2 * count
    require(len(pads) == 2 * count, f"it needs {2 * count} pads, got {len(pads)}")
    return tuple(zip(pads[:count], pads[count:], strict=True))


def _read_padding(node: OnnxNode) -> Pairs | str:
    pairs, auto = _read_pads(node, node.x.rank - 2), node["auto_pad"]
    return pairs if auto in ("NOTSET", "") else str(auto.lower())


def _read_steps(node: OnnxNode) -> dict[str, Any]:
    return {"stride": node["strides"] or 1, "dilation": node["dilations"] or None}


def read_conv_attributes(node: OnnxNode) -> dict[str, Any]:
    node.ignore("kernel_shape")  # the filter has it
    return {"padding": _read_padding(node), **_read_steps(node), "groups": node["group"]}


@translates("Conv")
def conv(node: OnnxNode) -> Tensor:
    return node.ops.conv(*node.inputs, **read_conv_attributes(node))


@translates("ConvTranspose")
def conv_transpose(node: OnnxNode) -> Tensor:
    x, w, count = node.x, node.inputs[1], node.x.rank - 2
    attributes, extra = read_conv_attributes(node), node["output_padding"] or [0] * count
    if node["output_shape"]:
        strides, dilations = (node[name] or [1] * count for name in ("strides", "dilations"))
        attributes["padding"] = []
        for axis, wanted in enumerate(node["output_shape"][-count:]):
            span = (w.shape[2 + axis] - 1) * dilations[axis] + 1
            excess = strides[axis] * (x.shape[2 + axis] - 1) + span + extra[axis] - wanted
            cut = max(excess, 0)
            before = cut // 2 if node["auto_pad"] == "SAME_UPPER" else cut - cut // 2
            attributes["padding"].append((before, cut - before))
            extra[axis] += cut - excess
    return node.ops.conv_transpose(*node.inputs, output_padding=extra, **attributes)


def _apply_pool(node: OnnxNode, pool: Callable[..., Tensor], **own: Any) -> Tensor:
    window, ceil_mode = node["kernel_shape"], bool(node["ceil_mode"])
    # Our `valid` ignores ceil_mode. ONNX Runtime takes it as no padding, with the ceiling.
    padding = 0 if ceil_mode and node["auto_pad"] == "VALID" else _read_padding(node)
    return pool(node.x, window, **_read_steps(node), padding=padding, ceil_mode=ceil_mode, **own)


@translates("AveragePool")
def average_pool(node: OnnxNode) -> Tensor:
    return _apply_pool(node, node.ops.avg_pool, count_include_pad=bool(node["count_include_pad"]))


@translates("LpPool")
def lp_pool(node: OnnxNode) -> Tensor:
    return _apply_pool(node, node.ops.lp_pool, p=node["p"])


@translates("MaxPool")
def max_pool(node: OnnxNode) -> list[Tensor]:
    node.ignore("storage_order")
    y = _apply_pool(node, node.ops.max_pool)
    return [y, _locate_maxima(node, y)] if any(node.wanted[1:]) else [y]


def _locate_maxima(node: OnnxNode, y: Tensor) -> Tensor:
    """Where in the flattened x each maximum is."""
    ops, (batch, channels, *image) = node.ops, node.x.shape
    places = _list_places(node, image, node["kernel_shape"], _read_padding(node), y.shape[2:])
    # A place in the padding repeats the window's first real one, which changes no argmax.
    first = np.take_along_axis(places, (places >= 0).argmax(0)[None], 0)
    places = np.where(places < 0, first, places)
    table = node.add_table("windows", places)
    windows = ops.gather(ops.reshape(node.x, [batch, channels, -1]), table, 2)
    best = node.label("best", ops.argmax(windows, 2, keepdims=True))
    if node["storage_order"]:
        columns = np.ravel_multi_index(np.unravel_index(places, image), image, order="F")
        table = node.add_table("places", np.asarray(columns))
    found = ops.gather_elements(ops.broadcast(table, [batch, channels, *places.shape]), best, 2)
    planes = ops.iota(TensorType(best.dtype, (batch * channels,))) * math.prod(map(int, image))
    return ops.reshape(found + ops.reshape(planes, [batch, channels, 1, 1]), y.shape)


def _list_places(
    node: OnnxNode,
    image: Sequence[int],
    window: Sequence[int],
    padding: Pairs | str,
    counts: Sequence[int] | None = None,
) -> Array:
    """[tap, window]: the flat index in the image that each tap reads, or -1 in the padding."""
    strides, dilations = (tuple(node[name] or [1]) for name in ("strides", "dilations"))
    axes = walk(tuple(map(int, image)), tuple(window), PADDING("pads", padding), strides, dilations)
    taps = np.indices(window).reshape(len(window), -1, 1)
    starts = np.indices(counts or [axis.out for axis in axes]).reshape(len(window), 1, -1)
    at = [
        start * axis.stride + tap * axis.dilation - axis.before
        for axis, start, tap in zip(axes, starts, taps, strict=True)
    ]
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(at, image, strict=True)], 0)
    return np.where(inside, np.ravel_multi_index(tuple(at), image, mode="clip"), -1)


@translates("Col2Im")
def col2im(node: OnnxNode) -> Tensor:
    ops, x = node.ops, node.x
    image, block = node.fold_setting("image_shape"), node.fold_setting("block_shape")
    places, size = _list_places(node, image, block, _read_pads(node, len(image))), math.prod(image)
    batch, channels = x.shape[0], x.shape[1] // len(places)
    # The padding's share goes past the end, where a scatter writes nothing.
    table = node.add_table("places", np.where(places < 0, size, places).ravel())
    flat = [batch, channels, places.size]
    zeros = ops.full(
        TensorType(
            x.dtype,
            (
                batch,
                channels,
                size,
            ),
        ),
        0,
    )
    sums = ops.scatter_elements(zeros, ops.broadcast(table, flat), ops.reshape(x, flat), 2, "add")
    return ops.reshape(sums, [batch, channels, *image])


@translates("MaxUnpool")
def max_unpool(node: OnnxNode) -> Tensor:
    ops, (x, indices), window = node.ops, node.inputs[:2], node["kernel_shape"]
    strides, pairs = node["strides"] or [1] * len(window), _read_pads(node, len(window))
    axes = zip(x.shape[2:], window, strides, pairs, strict=True)
    shape = [*x.shape[:2], *((n - 1) * step + size - sum(pads) for n, size, step, pads in axes)]
    shape = node.fold_setting("output_shape", shape)
    zeros = ops.full(TensorType(x.dtype, (math.prod(shape),)), 0)
    flat = ops.scatter_elements(zeros, ops.reshape(indices, [-1]), ops.reshape(x, [-1]))
    return ops.reshape(flat, shape)


@translates("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: OnnxNode) -> Tensor:
    ops, x, axes, p = node.ops, node.x, list(range(2, node.x.rank)), node["p"]
    if node.op != "GlobalLpPool":
        reduce = ops.reduce_max if node.op == "GlobalMaxPool" else ops.reduce_mean
        return reduce(x, axes, keepdims=True)
    if p in (1, 2):
        return (ops.reduce_l1 if p == 1 else ops.reduce_l2)(x, axes, keepdims=True)
    return ops.pow(ops.reduce_sum(abs(x) ** p, axes, keepdims=True), 1 / p)
