"""Where the largest and smallest elements are, and all of them in order."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    Lowering,
)
from opspec_lowering.graph.dtypes import (
    I32,
    I64,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import Gradients, Op, composite, need, primitive
from opspec_lowering.ops.rules import (
    count_along,
    normalize_axis,
    replace_item,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


def _position_type(x: Tensor, axis: int | None, keepdims: bool) -> TensorType:
    if axis is None:
        require(x.size > 0, f"needs an element, got {x}")
        return TensorType(I64, (1,) * x.rank if keepdims else ())
    gone = normalize_axis(axis, x.rank)
    require(x.shape[gone] > 0, f"needs an element along axis {axis}, got {x}")
    return TensorType(I64, (*x.shape[:gone], *([1] if keepdims else []), *x.shape[gone + 1 :]))


@primitive(Trait.RANKING)
def argmax(
    x: Tensor,
    axis: int | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    lowering: Lowering = "default",
) -> TensorType:
    """The i64 index of the first largest element along the axis, or in the flattened tensor if
    there is no axis. NaN counts as the largest."""
    return _position_type(x, axis, keepdims)


@primitive(Trait.RANKING)
def argmin(
    x: Tensor,
    axis: int | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    lowering: Lowering = "default",
) -> TensorType:
    """The i64 index of the first smallest element along the axis, or in the flattened tensor if
    there is no axis. NaN counts as the smallest."""
    return _position_type(x, axis, keepdims)


def _def_position_formula(op: Op) -> None:
    """For the targets that need an axis, take no narrow integers or find only the first."""

    @op.def_formula
    def formula(
        ops: Ops,
        result: TensorType,
        x: Tensor,
        axis: int | None,
        keepdims: bool,
        select_last_index: bool,
    ) -> Any:
        find = partial(ops.call, op.name)
        if axis is None:
            return find(ops.reshape(x, [-1]), 0, False, select_last_index).reshape(result.shape)
        if not x.dtype.is_float and x.dtype.bits < 32:
            return find(x.to(I32), axis, keepdims, select_last_index)
        need(select_last_index, f"{op.name} of {x.dtype}")
        return (x.shape[axis] - 1) - find(ops.flip(x, axis), axis, keepdims)


_def_position_formula(argmax)
_def_position_formula(argmin)


@composite(Trait.RANKING)
def hardmax(ops: Ops, x: Tensor, axis: int = -1) -> Tensor:
    """1 at the first largest element along the axis, and 0 elsewhere."""
    require_number(x)
    normalize_axis(axis, x.rank)
    if not x.size:
        return x
    return ops.equal(ops.argmax(x, axis, True), count_along(ops, x.shape, axis)).to(x.dtype)


hardmax.def_zero_gradient()


@primitive(Trait.RANKING)
def top_k(
    x: Tensor, k: int, axis: int = -1, largest: bool = True, lowering: Lowering = "default"
) -> list[TensorType]:
    """Two results: the k largest (or smallest) elements along the axis, in order, and their i64
    indices. NaN is larger than any number. Ties go to the lower index; with `lowering=native`
    to any, since IREE's op promises no order."""
    require_number(x)
    cut = normalize_axis(axis, x.rank)
    require(0 <= k <= x.shape[cut], f"k must be 0 to {x.shape[cut]} for {x}, got {k}")
    return [TensorType(dtype, replace_item(x.shape, cut, k)) for dtype in (x.dtype, I64)]


@top_k.def_gradient()
def _top_k_gradient(
    ops: BackwardOps, dz: Sequence[Tensor], z: Sequence[Tensor], x: Tensor, axis: int, largest: bool
) -> Gradients:
    return {"x": ops.scatter_elements(ops.full(x.type, 0), z[1], dz[0], axis)}


@primitive(Trait.RANKING)
def sort(x: Tensor, axis: int = -1, descending: bool = False) -> TensorType:
    """The elements along the axis in order. NaN is larger than any number."""
    require_number(x)
    normalize_axis(axis, x.rank)
    return x.type


sort.def_formula(lambda ops, x, axis, descending: ops.top_k(x, x.shape[axis], axis, descending)[0])


@sort.def_gradient()
def _sort_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axis: int, descending: bool
) -> Gradients:
    order = ops.argsort(x, axis, descending)
    return {"x": ops.gather_elements(dz, ops.argsort(order, axis), axis)}


@primitive(Trait.RANKING)
def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> TensorType:
    """The i64 indices that put the axis in `sort`'s order. Equal elements keep their own."""
    require_number(x)
    normalize_axis(axis, x.rank)
    return TensorType(I64, x.shape)


argsort.def_formula(
    lambda ops, x, axis, descending: ops.top_k(x, x.shape[axis], axis, descending)[1]
)
