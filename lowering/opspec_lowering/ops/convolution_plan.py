"""What the four directions of a convolution have in common: channels, layouts and windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.attributes import (
    shown,
)
from opspec_lowering.graph.dtypes import (
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.layouts import Storage, spatial_axes
from opspec_lowering.graph.windows import (
    Axis,
    require_fit,
    walk,
    walk_back,
)
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
    require_number,
)
from opspec_lowering.ops.tensor import Tensor


@dataclass(frozen=True)
class Stored:
    """One of an op's tensors, by the shape that it is stored in."""

    name: str
    shape: Shape
    storage: Storage

    @property
    def room(self) -> list[int]:
        return self.storage.room(self.shape, self.name)

    def __str__(self) -> str:
        return f"{self.name} {[int(n) for n in self.shape]} in {self.storage}"


def read_image_layout(layout: str | None, spatial: int, name: str = "layout") -> Storage:
    storage = Storage.named(layout, spatial, name)
    require(
        all(letter == "C" for letter, _ in storage.blocks),
        f"{name} {layout} has blocks of the batch; only a filter may have blocks of N",
    )
    return storage


def count_channels(
    name: str,
    given: int | None,
    holders: Sequence[tuple[Stored, str, int]],
    most: Sequence[int] = (),
) -> int:
    """The channels that tensors share. A holder is a tensor, its axis, and the number of groups
    if that axis spans one group. Where all have blocks, as many as fit, unless `given`."""
    rooms = [tensor.room["NC".index(letter)] * groups for tensor, letter, groups in holders]
    blocks = [tensor.storage.block(letter) for tensor, letter, _ in holders]
    plain = [room for room, block in zip(rooms, blocks, strict=True) if block == 1]
    count = given if given is not None else plain[0] if plain else min([*rooms, *most])
    require(count >= 0, f"{name} must not be negative, got {count}")
    listed = " and ".join(str(tensor) for tensor, _, _ in holders)
    hint = f"; if the blocks end in padding, give {name}" if not plain and given is None else ""
    for (tensor, _, groups), room, block in zip(holders, rooms, blocks, strict=True):
        require(
            count % groups == 0 and room // groups - block < count // groups <= room // groups,
            f"there are {count} {name.replace('_', 'put ')}, so {tensor.name} needs "
            + (f"{count}/groups of them with groups={groups}" if groups > 1 else "that many")
            + (f", rounded up to blocks of {block}" if block > 1 else "")
            + f"; got {listed}{hint}",
        )
    return count


@dataclass(frozen=True)
class Plan:
    """A convolution by the roles in the forward op y = conv(x, w), whichever is the result.

    conv_transpose computes x from y, so its operand has the role y.
    """

    x: Stored
    w: Stored
    y: Stored
    channels: int  # of x, without the padding of blocks
    filters: int  # the channels of y
    groups: int
    axes: Sequence[Axis]
    total: DType  # the accumulator's
    result: TensorType

    @property
    def leading(self) -> dict[str, tuple[int, int]]:
        """The extents of N and C in each role, without the padding of blocks."""
        batch = self.x.room[0]
        of_w = self.filters, self.channels // self.groups
        return {"x": (batch, self.channels), "w": of_w, "y": (batch, self.filters)}


# For each direction, its parameter in each role. The result has the role that is left.
ROLES = {
    "conv": {"x": "x", "w": "w"},
    "conv_transpose": {"y": "x", "w": "w"},
    "conv_backward_data": {"y": "dy", "w": "w"},
    "conv_backward_weights": {"x": "x", "y": "dy"},
}


def plan_convolution(op: str, given: Mapping[str, Any]) -> Plan:
    """From all of the op's arguments. Raises RuleError."""
    first = given[next(iter(ROLES[op].values()))]
    require_number(first)
    if "shape" in given:
        shape = given["shape"]
        require(min(shape, default=0) >= 0, f"shape must not be negative, got {shown(shape)}")
    groups = given["groups"]
    require(groups >= 1, f"groups must be at least 1, got {groups}")
    if op == "conv_backward_data":
        spatial = spatial_axes(first.rank, given["out_layout"] or given["layout"], "out_layout")
    else:
        spatial = spatial_axes(first.rank, given["layout"])
    storages = (
        read_image_layout(given["layout"], spatial),
        Storage.named(given["filter_layout"] or given["layout"], spatial, "filter_layout"),
        read_image_layout(given["out_layout"] or given["layout"], spatial, "out_layout"),
    )
    find = {"conv": _plan_forward, "conv_transpose": _plan_transposed}.get(op, _plan_gradient)
    x, w, y, channels, filters, axes = find(given, *storages)
    total, dtype = choose_sum_dtypes(first.dtype, given["accumulate"], given["out"])
    (result,) = (each for role, each in zip("xwy", (x, w, y), strict=True) if role not in ROLES[op])
    if (bias := given.get("bias")) is not None:
        _require_bias(bias, filters if op == "conv" else channels, total)
    return Plan(x, w, y, channels, filters, groups, axes, total, TensorType(dtype, result.shape))


_Geometry = tuple[Stored, Stored, Stored, int, int, list[Axis]]


def _plan_forward(
    given: Mapping[str, Any], of_x: Storage, of_w: Storage, of_y: Storage
) -> _Geometry:
    x, w = Stored("x", given["x"].shape, of_x), Stored("w", given["w"].shape, of_w)
    groups, most = given["groups"], _shape_of_bias(given)
    c = count_channels("in_channels", given["in_channels"], [(x, "C", 1), (w, "C", groups)])
    k = count_channels("out_channels", given["out_channels"], [(w, "N", 1)], most)
    _require_groups(groups, k, "output")
    axes = _walk_forward(x, w, given)
    y = Stored("y", of_y.stored([x.room[0], k, *(axis.out for axis in axes)]), of_y)
    return x, w, y, c, k, axes


def _plan_transposed(
    given: Mapping[str, Any], of_y: Storage, of_w: Storage, of_x: Storage
) -> _Geometry:
    y, w = Stored("x", given["x"].shape, of_y), Stored("w", given["w"].shape, of_w)
    groups, most = given["groups"], _shape_of_bias(given)
    k = count_channels("in_channels", given["in_channels"], [(y, "C", 1), (w, "N", 1)])
    _require_groups(groups, k, "input")
    c = count_channels("out_channels", given["out_channels"], [(w, "C", groups)], most)
    steps = (given[name] for name in ("padding", "stride", "dilation", "output_padding"))
    axes = walk_back(y.room[2:], w.room[2:], *steps)
    x = Stored("y", of_x.stored([y.room[0], c, *(axis.size for axis in axes)]), of_x)
    return x, w, y, c, k, axes


def _plan_gradient(
    given: Mapping[str, Any], of_x: Storage, of_w: Storage, of_y: Storage
) -> _Geometry:
    x, w, dy = (
        Stored(name, given[name].shape, storage)
        if name in given
        else Stored("shape", given["shape"], storage)
        for name, storage in (("x", of_x), ("w", of_w), ("dy", of_y))
    )
    groups = given["groups"]
    c = count_channels("in_channels", given["in_channels"], [(x, "C", 1), (w, "C", groups)])
    k = count_channels("out_channels", given["out_channels"], [(dy, "C", 1), (w, "N", 1)])
    _require_groups(groups, k, "output")
    axes = _walk_forward(x, w, given)
    wanted = of_y.stored([x.room[0], dy.room[1], *(axis.out for axis in axes)])
    require(
        wanted == dy.shape,
        f"the forward op on {x} and {w} gives {[int(n) for n in wanted]}, but got {dy}",
    )
    # An extent of the result is dynamic if the operand's is that it comes from.
    if "x" in given:
        leading = [_prefer(dy.room[1], k), _prefer(x.room[1], c) // groups]
        w = replace(w, shape=of_w.stored([*leading, *w.room[2:]]))
    else:
        leading = [dy.room[0], _prefer(w.room[1] * groups, c)]
        x = replace(x, shape=of_x.stored([*leading, *x.room[2:]]))
    return x, w, dy, c, k, axes


def _prefer(room: int, count: int) -> int:
    """The count, as an operand's own extent where that has no padding."""
    return room if room == count else count


def _walk_forward(x: Stored, w: Stored, given: Mapping[str, Any]) -> list[Axis]:
    axes = walk(x.room[2:], w.room[2:], given["padding"], given["stride"], given["dilation"])
    require_fit(axes)
    return axes


def _shape_of_bias(given: Mapping[str, Any]) -> Sequence[int]:
    return () if given["bias"] is None else given["bias"].shape


def _require_groups(groups: int, channels: int, name: str) -> None:
    require(channels % groups == 0, f"groups={groups} must divide the {channels} {name} channels")


def _require_bias(bias: Tensor, count: int, total: DType) -> None:
    require(
        bias.shape == (count,), f"the bias needs one value for each of {count} channels, got {bias}"
    )
    require(
        total.is_float or not bias.dtype.is_float,
        f"the bias {bias} cannot start an accumulator of {total}",
    )
