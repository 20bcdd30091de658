"""Layouts and the geometry of a sliding window, shared by convolution and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opspec_lowering.graph.attributes import Padding, shown
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import larger, smaller

Item = TypeVar("Item")


def channels_first(layout: str) -> str:
    """The layout's letters in N, C, spatial order."""
    return "".join(letter for letter in "NCDHW" if letter in layout)


def layout_for(rank: int, layout: str | None, name: str = "layout") -> str:
    """The layout of a tensor of this rank, with the spatial letters that the rank implies."""
    require(3 <= rank <= 5, f"needs rank 3 to 5 (batch, channels, 1 to 3 spatial axes), got {rank}")
    standard = "NC" + "DHW"[5 - rank :]
    if layout is None:
        return standard
    require(len(layout) == rank, f"{name} {layout} has {len(layout)} axes, the tensor has {rank}")
    return layout.translate(str.maketrans(channels_first(layout), standard))


def reordered(items: Sequence[Item], old: str, new: str) -> list[Item]:
    """Items that stand in the layout `old`, in the layout `new`."""
    return [items[old.index(letter)] for letter in new]


def per_axis(name: str, values: Sequence[Item], axes: int) -> list[Item]:
    require(
        len(values) in (1, axes),
        f"{name} needs one value, or one for each of {axes} spatial axes, got {len(values)}",
    )
    return list(values) * (axes // len(values))


@dataclass(frozen=True)
class Axis:
    """A window's walk along one spatial axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def out(self) -> int:
        """Below 1 if the window does not fit."""
        return (self.size + self.before + self.after - self.span) // self.stride + 1

    @property
    def read(self) -> int:
        """How much of the padded input the windows reach."""
        return (self.out - 1) * self.stride + self.span

    @property
    def sides(self) -> tuple[int, int]:
        return self.before, self.after

    def overhang(self, windows: int) -> int:
        """How far the input goes past the last of so many windows; below 0 if it is short."""
        return self.before + self.size - ((windows - 1) * self.stride + self.span)


def list_steps(axes: Sequence[Axis]) -> dict[str, list[int]]:
    """As the attributes of a convolution or a pool."""
    return {"stride": [a.stride for a in axes], "dilation": [a.dilation for a in axes]}


def walk(
    image: Sequence[int],
    window: Sequence[int],
    padding: Padding,
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[Axis]:
    count = len(image)
    require(count, "needs at least one spatial axis")
    steps = {"window": window, "stride": stride, "dilation": dilation}
    for name, values in steps.items():
        require(min(values, default=0) >= 1, f"{name} must be at least 1, got {shown(values)}")
    windows, strides, dilations = (per_axis(*step, count) for step in steps.items())
    rows = list(zip(image, windows, strides, dilations, strict=True))
    if isinstance(padding, str):
        sides = [_sides(padding, *row) for row in rows]
    else:
        sides = per_axis("padding", padding, count)
        require(min(map(min, sides)) >= 0, f"padding must not be negative, got {shown(padding)}")
    return [Axis(*row, side[0], side[1]) for row, side in zip(rows, sides, strict=True)]


def _sides(mode: str, size: int, window: int, stride: int, dilation: int) -> tuple[int, int]:
    if mode == "valid":
        return 0, 0
    out = (size + stride - 1) // stride
    total = larger((out - 1) * stride + (window - 1) * dilation + 1 - size, 0)
    less, more = total // 2, total - total // 2
    return (less, more) if mode == "same_upper" else (more, less)


def require_fit(axes: Sequence[Axis]) -> None:
    padded = [int(axis.size + axis.before + axis.after) for axis in axes]
    require(
        all(axis.out >= 1 for axis in axes),
        f"the output would be empty: the window spans {[int(axis.span) for axis in axes]} "
        f"and the padded input is {padded}",
    )


def walk_pool(
    image: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int] | None,
    padding: Padding,
    dilation: Sequence[int],
    ceil_mode: bool,
) -> tuple[list[Axis], list[Axis]]:
    """The axes as written, and with the padding that `ceil_mode` needs."""
    written = walk(image, window, padding, window if stride is None else stride, dilation)
    rounds_up = ceil_mode and not isinstance(padding, str)
    axes = [_rounded_up(axis) for axis in written] if rounds_up else written
    require_fit(axes)
    return written, axes


def _rounded_up(axis: Axis) -> Axis:
    end = axis.before + axis.size
    last = (end + axis.after - axis.span + axis.stride - 1) // axis.stride
    last = larger(last - 1, smaller(last, (end - 1) // axis.stride))
    return replace(axis, after=larger(last * axis.stride + axis.span - end, 0))


def walk_back(
    positions: Sequence[int],
    window: Sequence[int],
    padding: Padding,
    stride: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[Axis]:
    """The walk over a transposed convolution's result that visits these positions."""
    require(min(positions) >= 1, f"the image must not be empty, got {shown(positions)}")
    same = isinstance(padding, str) and padding != "valid"
    extras = per_axis("output_padding", output_padding, len(positions))
    axes = []
    for axis, extra in zip(walk(positions, window, padding, stride, dilation), extras, strict=True):
        require(
            0 <= extra < max(axis.stride, axis.dilation),
            "output_padding must be 0 or more, and less than the stride or the dilation; got "
            f"{shown(output_padding)} with stride {shown(stride)} and dilation {shown(dilation)}",
        )
        whole = (axis.size - 1) * axis.stride + axis.span + extra
        if same:
            cut = larger(axis.span + extra - axis.stride, 0)
            before = cut // 2 if padding == "same_upper" else cut - cut // 2
            axes.append(
                replace(axis, size=axis.size * axis.stride, before=before, after=cut - before)
            )
        else:
            axes.append(replace(axis, size=whole - axis.before - axis.after))
    sizes = [int(axis.size) for axis in axes]
    require(min(sizes) >= 1, f"the output would be empty: the padding leaves extents of {sizes}")
    return axes
