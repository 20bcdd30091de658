"""Gradients of convolutions, which are the other directions of the same convolution."""

from typing import Any

from opspec.program.rewrites.gradients.backward import Gradients, rule, sliced
from opspec.program.rewrites.registry import BuiltInOps, Term
from opspec_lowering.graph.extents import larger
from opspec_lowering.graph.layouts import Storage, spatial_axes
from opspec_lowering.graph.windows import walk_back


def _bias_gradient(ops: BuiltInOps, dz: Term, bias: Term, given: dict[str, Any]) -> Term:
    if bias is None:
        return None
    layout = given["out_layout"] or given["layout"]
    return ops.conv_backward_bias(dz, layout, out_channels=bias.shape[0])


def _shared(given: dict[str, Any], bias: Term = None) -> dict[str, Any]:
    """The attributes that all three directions take."""
    own = {name: value for name, value in given.items() if name not in ("out", "shape")}
    is_blocked = any(map(str.isdigit, given["filter_layout"] or given["layout"] or ""))
    return own | {"out_channels": bias.shape[0]} if is_blocked and bias is not None else own


@rule()
def conv(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, w: Term, bias: Term, **given: Any
) -> Gradients:
    return {
        "x": ops.conv_backward_data(dz, w, x.shape, **_shared(given, bias)),
        "w": ops.conv_backward_weights(x, dz, w.shape, **_shared(given, bias)),
        "bias": _bias_gradient(ops, dz, bias, given),
    }


@rule()
def conv_backward_data(
    ops: BuiltInOps, dz: Term, z: Term, dy: Term, w: Term, **given: Any
) -> Gradients:
    return {
        "dy": ops.conv(dz, w, **_shared(given)),
        "w": ops.conv_backward_weights(dz, dy, w.shape, **_shared(given)),
    }


@rule()
def conv_backward_weights(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, dy: Term, **given: Any
) -> Gradients:
    return {
        "x": ops.conv_backward_data(dy, dz, x.shape, **_shared(given)),
        "dy": ops.conv(x, dz, **_shared(given)),
    }


@rule()
def conv_backward_bias(ops: BuiltInOps, dz: Term, z: Term, dy: Term, **given: Any) -> Gradients:
    layout = given["out_layout"] or given["layout"]
    channels = ops.reshape(dz, [1, z.shape[0], *[1] * spatial_axes(len(dy.shape), layout)])
    return {"dy": ops.relayout(channels, out_layout=layout)}


@rule()
def conv_transpose(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, w: Term, bias: Term, **given: Any
) -> Gradients:
    """It is the data gradient of a convolution from z's space to x's."""
    spatial, layout = spatial_axes(len(x.shape), given["layout"]), given["layout"]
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
            reached = sliced(ops, reached, of_z.order.index(letter), 0, larger(end, 1))
        sides.append([a.before, larger(end - a.size, 0)])
    own = _shared(given, bias)
    own |= {"in_channels": own["out_channels"], "out_channels": own["in_channels"]}
    own |= {"layout": str(of_z), "filter_layout": str(of_w), "out_layout": str(of_x)}
    own |= {"padding": sides}
    del own["output_padding"]
    return {
        "x": ops.conv(reached, w, **own),
        "w": ops.conv_backward_weights(reached, x, w.shape, **own),
        "bias": _bias_gradient(ops, dz, bias, given),
    }


@rule()
def relayout(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    x: Term,
    layout: str | None,
    out_layout: str | None,
    channels: int | None,
    filters: int | None,
) -> Gradients:
    room = Storage.named(layout, spatial_axes(len(x.shape), layout)).room(x.shape, "x")
    counts = (room[1] if channels is None else channels, room[0] if filters is None else filters)
    return {"x": ops.relayout(dz, out_layout, layout, *counts)}


@rule(forward=True)
def conv_block(
    ops: BuiltInOps, x: Term, skip: Term, weight: Term, bias: Term, **given: Any
) -> Term:
    layout, total = given["layout"], weight.shape[1]
    own = total
    if skip is not None:
        own = given["channels"] or Storage.named(layout, 2).room(x.shape, "x")[1]
    y = ops.relayout(x, layout, channels=own)
    y = ops.upsample(y, 2) if given["fusion"] == "upsample" else y
    if skip is not None:
        y = ops.concat([y, ops.relayout(skip, layout, channels=total - own)], 1)
    y = ops.conv(y, weight, bias, padding="same_upper", lowering=given["lowering"])
    y = ops.relu(y) if given["activation"] == "relu" else y
    return ops.relayout(ops.max_pool(y, 2) if given["fusion"] == "pool" else y, out_layout=layout)
