"""Forward convolution."""

from collections.abc import Sequence
from typing import Any

from opspec_lowering import builder
from opspec_lowering.attributes import NO_PADDING, Ints, Layout, Padding
from opspec_lowering.builder import Tensor
from opspec_lowering.dtypes import DType
from opspec_lowering.errors import require
from opspec_lowering.graph import TensorType
from opspec_lowering.ops.rules import accumulation, require_number
from opspec_lowering.ops.sliding import padded, relaid
from opspec_lowering.registry import Operand, op
from opspec_lowering.windows import Axis, channels_first, layout_for, reordered, require_fit, walk


@op
def conv(
    x: Operand,
    w: Operand,
    bias: Tensor | None = None,
    padding: Padding = NO_PADDING,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    groups: int = 1,
    layout: Layout | None = None,
    filter_layout: Layout | None = None,
    out_layout: Layout | None = None,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """Cross-correlation in 1D to 3D. w is [K, C/groups, ...]; the bias, [K], is the
    accumulator's first value."""
    require_number(x)
    require(x.rank == w.rank, f"x and w must have the same rank, got {x} and {w}")
    x_layout = layout_for(x.rank, layout)
    w_layout = layout_for(x.rank, filter_layout or layout, "filter_layout")
    y_layout = layout_for(x.rank, out_layout or layout, "out_layout")
    standard = channels_first(x_layout)
    batch, channels, *image = reordered(x.shape, x_layout, standard)
    filters, depth, *window = reordered(w.shape, w_layout, standard)
    require(groups >= 1, f"groups must be at least 1, got {groups}")
    require(
        channels == depth * groups,
        f"x has {channels} channels, so w needs {channels}/groups of them with groups={groups}; "
        f"got x {x} in {x_layout} and w {w} in {w_layout}",
    )
    require(filters % groups == 0, f"groups={groups} must divide the {filters} filters of w {w}")
    axes = walk(image, window, padding, stride, dilation)
    require_fit(axes)
    total, result = accumulation(x.dtype, accumulate, out)
    shape = reordered([batch, filters, *(axis.out for axis in axes)], standard, x_layout)
    init = first_value(TensorType(total, tuple(shape)), bias, x_layout.index("C"))
    y = _convolve(padded(x, x_layout, axes, 0), x_layout, w, w_layout, init, axes, groups)
    return relaid(builder.cast(y, result), x_layout, y_layout)


def first_value(type_: TensorType, bias: Tensor | None, axis: int) -> Tensor:
    """The accumulator: zeros, or the bias along `axis`."""
    if bias is None:
        return builder.full(type_, 0)
    count = type_.shape[axis]
    require(
        bias.shape == (count,), f"the bias needs one value for each of {count} channels, got {bias}"
    )
    require(
        type_.dtype.is_float or not bias.dtype.is_float,
        f"the bias {bias} cannot start an accumulator of {type_.dtype}",
    )
    return builder.generic(
        [bias],
        [builder.placeholder(type_)],
        type_.rank,
        lambda loops: [[loops[axis]], loops],
        lambda element, _: [element.to(type_.dtype)],
    )[0]


def _convolve(
    x: Tensor,
    layout: str,
    w: Tensor,
    w_layout: str,
    init: Tensor,
    axes: Sequence[Axis],
    groups: int,
) -> Tensor:
    """A named op where one fits, else the usual generic. `init` has the layout of x."""
    standard = channels_first(layout)
    spatial = standard[2:]
    first, last = layout == standard, layout == f"N{spatial}C"
    steps = {"strides": [a.stride for a in axes], "dilations": [a.dilation for a in axes]}
    name = f"conv_{len(axes)}d_{layout.lower()}"
    filters, depth = reordered(w.shape, w_layout, "NC")
    if (first or last) and builder.widens_to(x.dtype, init.dtype):
        if groups == 1:
            order = standard if first else f"{spatial}CN"
            name += "_" + order.replace("N", "F").lower()
            return builder.named(name, [x, relaid(w, w_layout, order)], init, **steps)
        if depth == 1 and filters == groups:
            order = f"N{spatial}" if first else f"{spatial}N"
            taps = builder.reshape(
                relaid(w, w_layout, order + "C"), reordered(w.shape, w_layout, order)
            )
            name = f"depthwise_{name}_{order.replace('N', 'C').lower()}"
            return builder.named(name, [x, taps], init, **steps)
    return _generic(x, layout, w, w_layout, init, axes, groups)


def _generic(
    x: Tensor,
    layout: str,
    w: Tensor,
    w_layout: str,
    init: Tensor,
    axes: Sequence[Axis],
    groups: int,
) -> Tensor:
    spatial = channels_first(layout)[2:]
    group = "G" if groups > 1 else ""

    def grouped(tensor: Tensor, order: str, letter: str) -> tuple[Tensor, str]:
        at, shape = order.index(letter), list(tensor.shape)
        shape[at : at + 1] = [groups] * len(group) + [shape[at] // groups]
        return builder.reshape(tensor, shape), order.replace(letter, group + letter)

    (x, x_order), (w, w_order) = grouped(x, layout, "C"), grouped(w, w_layout, "N")
    y, y_order = grouped(init, layout, "C")

    def indexing(loops: list[Any]) -> list[list[Any]]:
        at = dict(zip(y_order, loops, strict=False))
        inner = dict(zip(w_layout.replace("N", ""), loops[len(y_order) :], strict=True))
        image = {
            letter: at[letter] * axis.stride + inner[letter] * axis.dilation
            for letter, axis in zip(spatial, axes, strict=True)
        }
        x_at, w_at = at | image | {"C": inner["C"]}, at | inner | {"N": at["C"]}
        return [[x_at[n] for n in x_order], [w_at[n] for n in w_order], [at[n] for n in y_order]]

    loops = len(y_order) + 1 + len(axes)
    return builder.reshape(builder.contract(x, w, y, loops, indexing), init.shape)
