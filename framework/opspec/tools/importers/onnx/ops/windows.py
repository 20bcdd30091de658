"""Convolutions, pools, and the other ops that slide a window."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.tools.importers.onnx.draft import DraftTensor, type_text
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, translates
from opspec_lowering.graph import Array
from opspec_lowering.graph.attributes import PADDING
from opspec_lowering.graph.windows import walk


def _per_axis(items: Sequence[Any] | None) -> Any:
    """One number where all axes have it."""
    alike = items and len(set(items)) == 1 and isinstance(items[0], int)
    return items[0] if items and alike else items


def _pairs(node: OnnxNode, count: int) -> list[tuple[int, int]]:
    pads = node["pads"] or [0] * 2 * count
    require(len(pads) == 2 * count, f"it needs {2 * count} pads, got {len(pads)}")
    return list(zip(pads[:count], pads[count:], strict=True))


def _shortest(pairs: Sequence[tuple[int, int]]) -> Any:
    return _per_axis([a for a, _ in pairs]) if all(a == b for a, b in pairs) else pairs


def _padding(node: OnnxNode) -> Any:
    pairs, auto = _pairs(node, node.x.rank - 2), node["auto_pad"]
    return _shortest(pairs) if auto in ("NOTSET", "") else auto.lower()


def _steps(node: OnnxNode) -> dict[str, Any]:
    return {"stride": _per_axis(node["strides"]) or 1, "dilation": _per_axis(node["dilations"])}


def conv_attributes(node: OnnxNode) -> dict[str, Any]:
    node.ignore("kernel_shape")  # the filter has it
    return {"padding": _padding(node), **_steps(node), "groups": node["group"]}


@translates("Conv")
def conv(node: OnnxNode) -> Term:
    return call("conv", *node.inputs, **conv_attributes(node))


@translates("ConvTranspose")
def conv_transpose(node: OnnxNode) -> Term:
    x, w, bias = node.x, node.inputs[1], node.optional(2)
    attributes, extra = conv_attributes(node), node["output_padding"]
    if not node["output_shape"]:
        return call("conv_transpose", x, w, bias, output_padding=_per_axis(extra), **attributes)
    count = x.rank - 2
    strides, dilations = (node[name] or [1] * count for name in ("strides", "dilations"))
    cuts, tails = [], []
    for axis, wanted in enumerate(node["output_shape"][-count:]):
        whole = strides[axis] * (x.shape[2 + axis] - 1) + (w.shape[2 + axis] - 1) * dilations[axis]
        own = extra[axis] if extra else 0
        excess = whole + 1 + own - wanted
        cut = max(excess, 0)
        before = cut // 2 if node["auto_pad"] == "SAME_UPPER" else cut - cut // 2
        cuts.append((before, cut - before))
        tails.append(own + cut - excess)
    attributes["padding"] = _shortest(cuts)
    return call("conv_transpose", x, w, bias, output_padding=_per_axis(tails), **attributes)


def _pool(node: OnnxNode, op: str, **own: Any) -> str:
    window, ceil_mode = _per_axis(node["kernel_shape"]), bool(node["ceil_mode"])
    # A spec's `valid` ignores ceil_mode. ONNX Runtime takes it as no padding, with the ceiling.
    padding = 0 if ceil_mode and node["auto_pad"] == "VALID" else _padding(node)
    return call(op, node.x, window, **_steps(node), padding=padding, ceil_mode=ceil_mode, **own)


@translates("AveragePool")
def average_pool(node: OnnxNode) -> Term:
    return _pool(node, "avg_pool", count_include_pad=bool(node["count_include_pad"]))


@translates("LpPool")
def lp_pool(node: OnnxNode) -> Term:
    return _pool(node, "lp_pool", p=node["p"])


@translates("MaxPool")
def max_pool(node: OnnxNode) -> list[Term]:
    node.ignore("storage_order")
    y = node.result(_pool(node, "max_pool"))
    return [y, _max_indices(node, y)] if node.wants(1) else [y]


def _max_indices(node: OnnxNode, y: DraftTensor) -> Term:
    """Where in the flattened x each maximum is."""
    (batch, channels, *image), pad = node.x.shape, _padding(node)
    padding = PADDING("pads", tuple(pad) if isinstance(pad, list) else pad)
    places = _places(node, image, node["kernel_shape"], padding, y.shape[2:])
    # A place in the padding repeats the window's first real one, which changes no argmax.
    first = np.take_along_axis(places, (places >= 0).argmax(0)[None], 0)
    places = np.where(places < 0, first, places)
    table = node.draft.constant(node.draft.name("maxpool_windows"), places)
    windows = f"gather({call('reshape', node.x, [batch, channels, -1])}, {table}, 2)"
    best = node.let("best", f"argmax({windows}, 2, keepdims=true)")
    if node["storage_order"]:
        columns = np.ravel_multi_index(np.unravel_index(places, image), image, order="F")
        table = node.draft.constant(node.draft.name("maxpool_places"), np.asarray(columns))
    spread = call("broadcast", table, [batch, channels, *places.shape])
    planes = f"iota({type_text(best.dtype, [batch * channels])}) * {math.prod(map(int, image))}"
    starts = call("reshape", planes, [batch, channels, 1, 1])
    return call("reshape", f"gather_elements({spread}, {best}, 2) + {starts}", y.shape)


def _places(
    node: OnnxNode,
    image: Sequence[int],
    window: Sequence[int],
    padding: Any,
    counts: Sequence[int] | None = None,
) -> Array:
    """[tap, window]: the flat index in the image that each tap reads, or -1 in the padding."""
    strides, dilations = (tuple(node[name] or [1]) for name in ("strides", "dilations"))
    axes = walk(tuple(map(int, image)), tuple(window), padding, strides, dilations)
    taps = np.indices(window).reshape(len(window), -1, 1)
    starts = np.indices(counts or [axis.out for axis in axes]).reshape(len(window), 1, -1)
    at = [
        start * axis.stride + tap * axis.dilation - axis.before
        for axis, start, tap in zip(axes, starts, taps, strict=True)
    ]
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(at, image, strict=True)], 0)
    return np.where(inside, np.ravel_multi_index(tuple(at), image, mode="clip"), -1)


def _scattered(node: OnnxNode, shape: Sequence[int], indices: Term, updates: Term, how: str) -> str:
    zeros = call("broadcast", f"full({node.x.dtype}, 0)", shape)
    axis = len(shape) - 1
    return call("scatter_elements", zeros, indices, updates, axis=axis, reduction=how)


@translates("Col2Im")
def col2im(node: OnnxNode) -> Term:
    image, block = node.setting("image_shape"), node.setting("block_shape")
    places, size = _places(node, image, block, tuple(_pairs(node, len(image)))), math.prod(image)
    batch, channels = node.x.shape[0], node.x.shape[1] // len(places)
    # The padding's share goes past the end, where a scatter writes nothing.
    table = np.where(places < 0, size, places).ravel()
    indices = node.draft.constant(node.draft.name("col2im_places"), table)
    flat = [batch, channels, table.size]
    spread, updates = call("broadcast", indices, flat), call("reshape", node.x, flat)
    summed = _scattered(node, [batch, channels, size], spread, updates, "add")
    return call("reshape", summed, [batch, channels, *image])


@translates("MaxUnpool")
def max_unpool(node: OnnxNode) -> Term:
    x, indices = node.inputs[:2]
    window = node["kernel_shape"]
    strides, pairs = node["strides"] or [1] * len(window), _pairs(node, len(window))
    axes = zip(x.shape[2:], window, strides, pairs, strict=True)
    shape = [*x.shape[:2], *((n - 1) * step + size - sum(pads) for n, size, step, pads in axes)]
    shape = node.setting("output_shape", shape)
    flat = [call("reshape", each, [-1]) for each in (indices, x)]
    return call("reshape", _scattered(node, [math.prod(shape)], flat[0], flat[1], "none"), shape)


@translates("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: OnnxNode) -> Term:
    x, axes = node.x, list(range(2, node.x.rank))
    if node.op != "GlobalLpPool":
        op = "reduce_max" if node.op == "GlobalMaxPool" else "reduce_mean"
        return call(op, x, axes, keepdims=True)
    if node["p"] in (1, 2):
        return call(f"reduce_l{int(node['p'])}", x, axes, keepdims=True)
    total = call("reduce_sum", f"abs({x}) ** {node['p']}", axes, keepdims=True)
    return f"{total} ** (1 / {node['p']})"
