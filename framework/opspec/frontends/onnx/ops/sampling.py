"""Resizing, and sampling at positions that are data."""

import functools
import math
from collections.abc import Sequence

from opspec.frontends.onnx.node import OnnxNode, align_vector, translates
from opspec.program.data import Source
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

_SAME_ATTRIBUTES = (
    *("coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a", "axes"),
    "extrapolation_value",
)
# Where each tap lies, from the whole position at or below the sampled one.
_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}


@translates("Resize", "Upsample")
def resize(node: OnnxNode) -> Tensor:
    given = {name: node[name] for name in _SAME_ATTRIBUTES}
    given |= {name: bool(node[name]) for name in ("exclude_outside", "antialias")}
    scales, sizes = node.fold_setting("scales") or None, node.fold_setting("sizes") or None
    if node.version < 11:
        return _resize_as_in_opset_10(node, node.fold_setting("scales"))
    if given["coordinate_transformation_mode"] == "tf_crop_and_resize":
        given["roi"] = node.fold_setting("roi")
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
    return node.ops.resize(node.x, scales=scales, sizes=sizes, mode=node["mode"], **given)


def _resize_as_in_opset_10(node: OnnxNode, scales: Sequence[float]) -> Tensor:
    """It does not say which neighbour is nearest; ONNX Runtime rounds up where it shrinks."""
    resize = functools.partial(
        node.ops.resize, mode=node["mode"], coordinate_transformation_mode="asymmetric"
    )
    if node["mode"] != "nearest" or min(scales) >= 1:
        return resize(node.x, scales=scales, nearest_mode="floor")
    shrunk = resize(node.x, scales=[min(scale, 1.0) for scale in scales], nearest_mode="ceil")
    if max(scales) <= 1:
        return shrunk
    return resize(shrunk, scales=[max(scale, 1.0) for scale in scales], nearest_mode="floor")


@translates("RoiAlign")
def roi_align(node: OnnxNode) -> Tensor:
    require(node["sampling_ratio"] > 0, "with no sampling_ratio, its samples' count is data")
    given = {name: node[name] for name in ("sampling_ratio", "spatial_scale", "mode")}
    given["half_pixel"] = node["coordinate_transformation_mode"] == "half_pixel"
    return node.ops.roi_align(*node.inputs, [node["output_height"], node["output_width"]], **given)


@translates("GridSample")
def grid_sample(node: OnnxNode) -> Tensor:
    x, grid = node.inputs
    batch, channels, *image = x.shape
    require(
        x.dtype == grid.dtype, f"sampling {x.dtype} with a grid of {grid.dtype} is not supported"
    )
    count, is_aligned = len(image), node["align_corners"]
    points = node.label("points", node.ops.reshape(grid, [batch, 1, -1, *[1] * count, count]))
    positions = []
    for axis, n in enumerate(image):
        unit = points[..., count - 1 - axis] + 1
        positions.append(node.label("at", unit * (n - 1) / 2 if is_aligned else (unit * n - 1) / 2))
    total = _sample_image(node, x, positions, node["mode"].removeprefix("bi"), node["padding_mode"])
    return node.ops.reshape(total, [batch, channels, *grid.shape[1:-1]])


@translates("DeformConv")
def deform_conv(node: OnnxNode) -> Tensor:
    """The image is sampled at each tap's own position, and the filter multiplies the samples."""
    node.ignore("kernel_shape")  # the filter has it
    ops, working = node.ops, node.x.dtype.working
    x, w, offset = (node.label("wide", each.to(working)) for each in node.inputs[:3])
    bias, mask = node.find_input(3), node.find_input(4)
    batch, channels, *image = x.shape
    count, kernel, out = len(image), w.shape[2:], offset.shape[2:]
    parts, groups = node["offset_group"], node["group"]
    rows, taps, points = batch * parts, math.prod(kernel), math.prod(out)
    strides, dilations = (node[name] or [1] * count for name in ("strides", "dilations"))
    pads, grid = node["pads"] or [0] * count, TensorType(working, (*kernel, *out))
    moves = node.label("moves", ops.reshape(offset, [rows, taps, count, points]))
    positions = []
    for axis in range(count):
        usual = (
            ops.iota(grid, axis) * dilations[axis] + ops.iota(grid, count + axis) * strides[axis]
        )
        usual = node.label("usual", usual - pads[axis])
        moved = moves[:, :, axis] + ops.reshape(usual, [taps, points])
        positions.append(node.label("at", ops.reshape(moved, [rows, 1, -1, *[1] * count])))
    apart = node.label("apart", x.reshape([rows, channels // parts, *image]))
    samples = _sample_image(node, apart, positions, "linear", "zeros")
    if mask is not None:
        samples *= ops.reshape(mask.to(working), [rows, 1, -1])
    columns = node.label("columns", ops.reshape(samples, [batch, groups, -1, points]))
    filters = ops.reshape(w, [groups, w.shape[0] // groups, -1])
    y = ops.reshape(filters @ columns, [batch, w.shape[0], *out])
    if bias is not None:
        y += align_vector(bias.to(working), 1, x.rank)
    return y.to(node.x.dtype)


def _sample_image(
    node: OnnxNode, x: Tensor, positions: Sequence[Tensor], mode: str, padding: str
) -> Tensor:
    """A gather of each point's taps, and their weighted sum, as [batch, channels, points].

    The positions along an axis are [batch, 1, points], then a 1 for each axis of the image.
    """
    ops, (batch, channels, *image) = node.ops, x.shape
    places, weights = _find_taps(node, mode, padding, positions[0], 0, image[0])
    for axis, extent in enumerate(image[1:], 1):
        index, factors = _find_taps(node, mode, padding, positions[axis], axis, extent)
        places, weights = places * extent + index, weights + factors
    shape = node.label("places", places).shape[2:]
    flat = ops.reshape(x, [batch, channels, -1])
    spread = ops.broadcast(ops.reshape(places, [batch, 1, -1]), [batch, channels, math.prod(shape)])
    taken = ops.gather_elements(flat, spread, 2)
    taps = node.label("taps", ops.reshape(taken, [batch, channels, *shape]))
    return ops.reduce_sum(functools.reduce(ops.multiply, weights, taps), [*range(3, taps.rank)])


def _find_taps(
    node: OnnxNode, mode: str, padding: str, at: Tensor, axis: int, extent: int
) -> tuple[Tensor, list[Tensor]]:
    """The taps' indices along one axis, and the factors of their weights."""
    ops, count, is_aligned, offsets = node.ops, at.rank - 3, node["align_corners"], _TAPS[mode]
    if mode == "nearest":
        tap = node.label("tap", ops.round(at))
    else:
        listed = TensorType(at.dtype, (len(offsets), *[1] * (count - 1 - axis)))
        steps = node.translation.add_constant(Source("values", listed, offsets))
        tap = node.label("tap", ops.floor(at) + steps)
    weights = []
    if mode == "linear":
        weights.append(node.label("weight", 1 - ops.abs(at - tap)))
    elif mode == "cubic":  # Keys' kernel, with a = -0.75
        d = node.label("distance", ops.abs(at - tap))
        near = node.label("near", (1.25 * d - 2.25) * d * d + 1)
        # Multiplied out, as kernels have it, since its terms then cancel.
        far = node.label("far", ((-0.75 * d + 3.75) * d - 6) * d + 3)
        weights.append(node.label("weight", ops.where(d <= 1, near, far)))
    index = node.label("whole", tap.to(I32))
    require(padding in ("zeros", "border", "reflection"), f"{padding!r} is not a padding_mode")
    if padding == "reflection":
        period = max(2 * (extent - 1) if is_aligned else 2 * extent, 1)
        phase = node.label("phase", ops.mod(index, period))
        mirrored = (period if is_aligned else period - 1) - phase
        return node.label("index", ops.minimum(phase, mirrored)), weights
    inside = node.label("index", ops.clip(index, 0, extent - 1))
    if padding == "zeros":
        weights.append(node.label("inside", ops.equal(inside, index).to(at.dtype)))
    return inside, weights
