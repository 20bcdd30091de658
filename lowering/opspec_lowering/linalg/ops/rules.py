"""Rules that several families share."""

from collections.abc import Sequence

from opspec_lowering.graph.dtypes import BOOL, I32, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg.builder import Tensor


def require_float(x: Tensor) -> None:
    require(x.dtype.is_float, f"needs a float tensor, got {x}; convert it first")


def require_number(x: Tensor) -> None:
    require(x.dtype != BOOL, f"needs a tensor of numbers, got {x}; convert it first")


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int] | None, rank: int) -> list[int]:
    """The axes counted from the front, in the order given. None is every axis."""
    if axes is None:
        return list(range(rank))
    counted = [axis_of(axis, rank) for axis in axes]
    require(len(set(counted)) == len(counted), f"axes must not repeat, got {list(axes)}")
    return counted


def accumulation(dtype: DType, accumulate: DType | None, out: DType | None) -> tuple[DType, DType]:
    """The dtypes that a sum of `dtype` adds up in and gives."""
    widens = not dtype.is_float and dtype.bits == 8
    total = accumulate or (I32 if widens else dtype.working)
    adds = total.bits >= 16 if total.is_float else total.is_integer and not dtype.is_float
    require(adds, f"{dtype} cannot accumulate in {total}")
    return total, out or (total if widens else dtype)


def require_broadcasts(name: str, x: Tensor, shape: Sequence[int]) -> None:
    """x stretches to the shape, and does not stretch it."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = x.rank <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)
    require(fits, f"{name} must broadcast to {[int(n) for n in shape]}, got {x}")
