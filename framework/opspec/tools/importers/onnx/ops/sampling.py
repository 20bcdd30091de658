"""Resizing, and sampling at positions that are data."""

import math
from collections.abc import Sequence

from opspec.language.printing import format_value
from opspec.tools.importers.onnx.draft import DraftTensor, type_text
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import (
    OnnxNode,
    Term,
    along,
    call,
    converted,
    reshaped,
    translates,
)
from opspec_lowering.graph.dtypes import I32

_SAME_IN_SPECS = (
    *("coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a", "axes"),
    "extrapolation_value",
)
# Where each tap lies, from the whole position at or below the sampled one.
_TAPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}


@translates("Resize", "Upsample")
def resize(node: OnnxNode) -> Term:
    given = {name: node[name] for name in _SAME_IN_SPECS}
    given |= {name: bool(node[name]) for name in ("exclude_outside", "antialias")}
    scales, sizes = node.setting("scales") or None, node.setting("sizes") or None
    if node.version < 11:
        return _old_resize(node, node.setting("scales"))
    if given["coordinate_transformation_mode"] == "tf_crop_and_resize":
        given["roi"] = node.setting("roi")
    policy = node["keep_aspect_ratio_policy"] or "stretch"
    if sizes:
        scales = None
    if sizes and policy != "stretch":
        extents = [node.x.shape[axis] for axis in given["axes"] or range(node.x.rank)]
        pick = {"not_larger": min, "not_smaller": max}[policy]
        scales = pick(size / extent for size, extent in zip(sizes, extents, strict=True))
        sizes = [math.floor(scales * extent + 0.5) for extent in extents]
    if given["coordinate_transformation_mode"] == "tf_half_pixel_for_nn" and not given["axes"]:
        # It would shift an axis that keeps its size too, and so blend the images of a batch.
        wanted, unchanged = sizes or scales or [], node.x.shape if sizes else [1] * node.x.rank
        axes = [axis for axis in range(node.x.rank) if wanted[axis] != unchanged[axis]]
        if not axes:
            return node.x
        given["axes"], picked = axes, [wanted[axis] for axis in axes]
        scales, sizes = (None, picked) if sizes else (picked, None)
    return call("resize", node.x, scales=scales, sizes=sizes, mode=node["mode"], **given)


def _old_resize(node: OnnxNode, scales: Sequence[float]) -> Term:
    """Opset 10 does not say which neighbour is nearest; ONNX Runtime rounds up where it shrinks."""

    def resized(x: Term, scales: Sequence[float], rounding: str) -> str:
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return call("resize", x, scales=list(scales), mode=node["mode"], **how)

    if node["mode"] != "nearest" or min(scales) >= 1:
        return resized(node.x, scales, "floor")
    shrunk = resized(node.x, [min(scale, 1.0) for scale in scales], "ceil")
    if max(scales) <= 1:
        return shrunk
    return resized(node.let("shrunk", shrunk), [max(scale, 1.0) for scale in scales], "floor")


@translates("RoiAlign")
def roi_align(node: OnnxNode) -> Term:
    require(node["sampling_ratio"] > 0, "with no sampling_ratio, its samples' count is data")
    given = {name: node[name] for name in ("sampling_ratio", "spatial_scale", "mode")}
    given["half_pixel"] = node["coordinate_transformation_mode"] == "half_pixel"
    return call("roi_align", *node.inputs, [node["output_height"], node["output_width"]], **given)


@translates("GridSample")
def grid_sample(node: OnnxNode) -> Term:
    x, grid = node.inputs
    batch, channels, *image = x.shape
    require(
        x.dtype == grid.dtype, f"sampling {x.dtype} with a grid of {grid.dtype} is not supported"
    )
    count, aligned = len(image), node["align_corners"]
    points = node.let("points", call("reshape", grid, [batch, 1, -1, *[1] * count, count]))
    positions = []
    for axis, n in enumerate(map(format_value, image)):
        unit = f"({points}[..., {count - 1 - axis}] + 1)"
        at = f"{unit} * ({n} - 1) / 2" if aligned else f"({unit} * {n} - 1) / 2"
        positions.append(node.let("at", at))
    total = _sampled(node, x, positions, node["mode"].removeprefix("bi"), node["padding_mode"])
    return call("reshape", total, [batch, channels, *grid.shape[1:-1]])


@translates("DeformConv")
def deform_conv(node: OnnxNode) -> Term:
    """The image is sampled at each tap's own position, and the filter multiplies the samples."""
    node.ignore("kernel_shape")  # the filter has it
    dtype, working = node.x.dtype, node.x.dtype.working
    x, w, offset, bias, mask = (
        each and node.let("wide", converted(each, dtype, working))
        for each in map(node.optional, range(5))
    )
    assert x and w and offset
    batch, channels, *image = x.shape
    count, kernel, out = len(image), w.shape[2:], offset.shape[2:]
    parts, groups = node["offset_group"], node["group"]
    rows, taps, points = batch * parts, math.prod(kernel), math.prod(out)
    strides, dilations = (node[name] or [1] * count for name in ("strides", "dilations"))
    pads, grid = node["pads"] or [0] * count, type_text(working, [*kernel, *out])
    moves = node.let("moves", call("reshape", offset, [rows, taps, count, points]))
    positions = []
    for axis in range(count):
        tap, start = f"iota({grid}, {axis})", f"iota({grid}, {count + axis})"
        usual = f"{tap} * {dilations[axis]} + {start} * {strides[axis]} - {pads[axis]}"
        moved = f"{moves}[:, :, {axis}] + {call('reshape', usual, [taps, points])}"
        positions.append(node.let("at", call("reshape", moved, [rows, 1, -1, *[1] * count])))
    apart = node.let("apart", reshaped(x, [rows, channels // parts, *image]))
    samples = _sampled(node, apart, positions, "linear", "zeros")
    if mask:
        samples += f" * {call('reshape', mask, [rows, 1, -1])}"
    columns = node.let("columns", call("reshape", samples, [batch, groups, -1, points]))
    filters = call("reshape", w, [groups, w.shape[0] // groups, -1])
    y = call("reshape", f"{filters} @ {columns}", [batch, w.shape[0], *out])
    return converted(f"{y} + {along(bias, 1, x.rank)}" if bias else y, working, dtype)


def _sampled(
    node: OnnxNode, x: DraftTensor, positions: Sequence[DraftTensor], mode: str, padding: str
) -> str:
    """A gather of each point's taps, and their weighted sum, as [batch, channels, points].

    The positions along an axis are [batch, 1, points], then a 1 for each axis of the image.
    """
    batch, channels, *image = x.shape
    places, weights = "", []
    for axis, extent in enumerate(image):
        index, weight = _taps(node, mode, padding, positions[axis], axis, extent)
        earlier = f"({places})" if axis > 1 else places
        places = f"{earlier} * {format_value(extent)} + {index}" if axis else str(index)
        weights += weight
    at = node.let("places", places)
    spread = call(
        "broadcast", call("reshape", at, [batch, 1, -1]), [batch, channels, math.prod(at.shape[2:])]
    )
    taken = f"gather_elements({call('reshape', x, [batch, channels, -1])}, {spread}, 2)"
    taps = node.let("taps", call("reshape", taken, [batch, channels, *at.shape[2:]]))
    return call("reduce_sum", " * ".join([str(taps), *weights]), list(range(3, taps.rank)))


def _taps(
    node: OnnxNode, mode: str, padding: str, at: DraftTensor, axis: int, extent: int
) -> tuple[DraftTensor, list[str]]:
    """The taps' indices along one axis, and the factors of their weights."""
    count, aligned = at.rank - 3, node["align_corners"]
    offsets = _TAPS[mode]
    listed = type_text(at.dtype, [len(offsets), *[1] * (count - 1 - axis)])
    nearest = mode == "nearest"
    tap = node.let(
        "tap", f"round({at})" if nearest else f"floor({at}) + values({listed}, {offsets})"
    )
    weights = []
    if mode == "linear":
        weights.append(str(node.let("weight", f"1 - abs({at} - {tap})")))
    elif mode == "cubic":  # Keys' kernel, with a = -0.75
        d = node.let("distance", f"abs({at} - {tap})")
        near, far = f"(1.25 * {d} - 2.25) * {d} * {d} + 1", f"-0.75 * ({d} - 1) * square({d} - 2)"
        weights.append(str(node.let("weight", f"where({d} <= 1, {near}, {far})")))
    index = node.let("whole", call("convert", tap, I32))
    require(padding in ("zeros", "border", "reflection"), f"{padding!r} is not a padding_mode")
    if padding == "reflection":
        period = max(2 * (extent - 1) if aligned else 2 * extent, 1)
        phase = node.let("phase", call("mod", index, period))
        mirrored = f"{format_value(period if aligned else period - 1)} - {phase}"
        return node.let("index", call("minimum", phase, mirrored)), weights
    inside = node.let("index", call("clip", index, 0, extent - 1))
    if padding == "zeros":
        weights = [*weights, f"convert({inside} == {index}, {at.dtype})"]
    return inside, weights
