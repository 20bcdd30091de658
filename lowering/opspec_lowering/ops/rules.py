"""Checks and steps that the ops of several families share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I32, I64, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import broadcast_shape
from opspec_lowering.ops.tensor import Ops, Tensor

Item = TypeVar("Item")


def require_float(x: Tensor) -> None:
    require(x.dtype.is_float, f"needs a float tensor, got {x}; convert it first")


def require_number(x: Tensor) -> None:
    require(x.dtype != BOOL, f"needs a tensor of numbers, got {x}; convert it first")


def require_broadcasts(name: str, x: Tensor, shape: Sequence[int]) -> None:
    """x stretches to the shape, and does not stretch it."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = x.rank <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)
    require(fits, f"{name} must broadcast to {[int(n) for n in shape]}, got {x}")


def normalize_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """The axes counted from the front, in the order given. None is every axis."""
    if axes is None:
        return list(range(rank))
    counted = [normalize_axis(axis, rank) for axis in axes]
    require(len(set(counted)) == len(counted), f"axes must not repeat, got {list(axes)}")
    return counted


def choose_sum_dtypes(
    dtype: DType, accumulate: DType | None, out: DType | None
) -> tuple[DType, DType]:
    """The dtypes that a sum of `dtype` adds up in and gives."""
    widens = not dtype.is_float and dtype.bits == 8
    total = accumulate or (I32 if widens else dtype.working)
    adds = total.bits >= 16 if total.is_float else total.is_integer and not dtype.is_float
    require(adds, f"{dtype} cannot accumulate in {total}")
    return total, out or (total if widens else dtype)


def broadcast_type(*operands: Tensor, dtype: DType | None = None) -> TensorType:
    """The type of a function of each element. Its dtype defaults to the first operand's."""
    return TensorType(dtype or operands[0].dtype, broadcast_shape(*(x.shape for x in operands)))


def replace_item(items: Sequence[Item], axis: int, item: Item) -> tuple[Item, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def compute_wide(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """A function of floats, computed in f32 at least and rounded once."""
    require_float(x)
    return function(x.wide()).to(x.dtype)


def count_along(ops: Ops, shape: Sequence[int], axis: int) -> Tensor:
    """Each index along the axis, in i64, such that it broadcasts to the shape."""
    axis %= len(shape)
    return ops.iota(TensorType(I64, (shape[axis], *[1] * (len(shape) - 1 - axis))))


def transpose_matrices(x: Tensor) -> Tensor:
    return x.ops.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def keep_nan(x: Tensor, y: Tensor) -> Tensor:
    """y, but NaN where x is."""
    return y if x.has_no_nan() else x.ops.where(x.ops.isnan(x), x, y)
