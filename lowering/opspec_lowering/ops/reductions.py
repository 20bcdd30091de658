"""Reductions over axes, running sums and softmax."""

import math
from collections.abc import Sequence
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    Ints,
    Lowering,
)
from opspec_lowering.graph.dtypes import (
    BOOL,
    I32,
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import Gradients, composite, need, primitive
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
    compute_wide,
    normalize_axes,
    normalize_axis,
    require_float,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor, along
from opspec_lowering.ops.traits import Trait

Axes = Sequence[int] | None


def _reduced_type(x: Tensor, axes: Axes, keepdims: bool, dtype: DType) -> TensorType:
    gone = normalize_axes(axes, x.rank)
    kept = [axis for axis in range(x.rank) if keepdims or axis not in gone]
    return TensorType(dtype, tuple(1 if axis in gone else x.shape[axis] for axis in kept))


def _restore_axes(reduced: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """As with `keepdims`."""
    return reduced.reshape(_reduced_type(x, axes, True, x.dtype).shape)


@primitive(Trait.REDUCTION, Trait.SUM)
def reduce_sum(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> TensorType:
    """The sum over the axes: over all if they are left out, and over none for `[]`."""
    _, result = choose_sum_dtypes(x.dtype, accumulate, out)
    return _reduced_type(x, axes, keepdims, result)


@reduce_sum.def_gradient()
def _reduce_sum_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    return {"x": _restore_axes(dz, x, axes)}


@composite(Trait.REDUCTION, Trait.SUM)
def reduce_mean(
    ops: Ops,
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The mean over the axes, in the dtype of x. Integers add up in 32 bits or more, and
    truncate."""
    require_number(x)
    total, _ = choose_sum_dtypes(widen_for_counting(x.dtype), accumulate, out)
    count = math.prod(x.shape[axis] for axis in normalize_axes(axes, x.rank))
    require(total.is_float or count > 0, f"an integer mean needs an element, got {x}")
    sums = ops.reduce_sum(x, axes, keepdims, total, widen_for_counting(total).working)
    return (sums / count).to(out or x.dtype)


def widen_for_counting(dtype: DType) -> DType:
    return I32 if dtype.is_integer and dtype.bits < 32 else dtype


@reduce_mean.def_gradient(wide=True)
def _reduce_mean_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    count = math.prod(x.shape[axis] for axis in normalize_axes(axes, x.rank))
    return {"x": _restore_axes(dz, x, axes) / count}


@primitive(Trait.REDUCTION, Trait.PARTIAL)
def reduce_prod(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> TensorType:
    """The product over the axes; 1 if there is no element."""
    _, result = choose_sum_dtypes(x.dtype, accumulate, out)
    return _reduced_type(x, axes, keepdims, result)


@reduce_prod.def_formula
def _reduce_prod_formula(
    ops: Ops, result: TensorType, x: Tensor, axes: Axes, keepdims: bool
) -> Tensor:
    """By halves."""
    y = x.wide()
    for axis in normalize_axes(axes, x.rank):
        while y.shape[axis] != 1:
            half = max((int(y.shape[axis]) + 1) // 2, 1)
            y = ops.pad(y, [(0, 2 * half - int(y.shape[axis]))], value=1, axes=axis)
            y = y[along(axis, slice(half))] * y[along(axis, slice(half, None))]
    return ops.reshape(y, result.shape).to(x.dtype)


@reduce_prod.def_gradient(wide=True)
def _reduce_prod_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    """The product of the others, also where some are zero."""
    is_zero = ops.equal(x, 0).to(x.dtype)
    nonzero = x + is_zero
    others = ops.reduce_prod(nonzero, axes, keepdims=True) / nonzero
    is_live = ops.reduce_sum(is_zero, axes, keepdims=True) == is_zero
    return {"x": ops.where(is_live, _restore_axes(dz, x, axes) * others, 0)}


@primitive(Trait.REDUCTION, Trait.EXTREME)
def reduce_max(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> TensorType:
    """The largest element; NaN if there is one, and the dtype's lowest value if there is none."""
    return _reduced_type(x, axes, keepdims, x.dtype)


@primitive(Trait.REDUCTION, Trait.EXTREME)
def reduce_min(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> TensorType:
    """The smallest element; NaN if there is one, and the dtype's highest value if there is none."""
    return _reduced_type(x, axes, keepdims, x.dtype)


def _give_to_first(ops: BackwardOps, dz: Tensor, keys: Tensor, axes: Axes) -> Gradients:
    """By place, since a compiler may compute an element twice and get two values."""
    if not keys.size:
        return {"x": None}
    gone = sorted(normalize_axes(axes, keys.rank))
    order = [*(axis for axis in range(keys.rank) if axis not in gone), *gone]
    moved = keys if order == sorted(order) else ops.transpose(keys, order)
    outer = len(order) - len(gone)
    lines = moved.reshape([*moved.shape[:outer], math.prod(moved.shape[outer:])])
    first = ops.hardmax(lines).reshape(moved.shape)
    if order != sorted(order):
        first = ops.transpose(first, [order.index(axis) for axis in sorted(order)])
    return {"x": first * _restore_axes(dz, keys, axes)}


reduce_max.def_gradient()(lambda ops, dz, z, x, axes, **_: _give_to_first(ops, dz, x, axes))
reduce_min.def_gradient()(lambda ops, dz, z, x, axes, **_: _give_to_first(ops, dz, -x, axes))


@composite(Trait.REDUCTION)
def reduce_any(ops: Ops, x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero, as a bool."""
    return ops.reduce_max(x.to(BOOL).to(I32), axes, keepdims) > 0


@composite(Trait.REDUCTION)
def reduce_all(ops: Ops, x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, as a bool."""
    return ops.reduce_min(x.to(BOOL).to(I32), axes, keepdims) > 0


@composite(Trait.REDUCTION, Trait.SUM)
def reduce_l1(
    ops: Ops,
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The sum of the magnitudes."""
    require_number(x)
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    return ops.reduce_sum(abs(x.to(total)), axes, keepdims, total, result)


@reduce_l1.def_gradient()
def _reduce_l1_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    return {"x": _restore_axes(dz, x, axes) * ops.sign(x)}


@composite(Trait.REDUCTION, Trait.SUM)
def reduce_sum_square(
    ops: Ops,
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The sum of the squares."""
    require_number(x)
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    return ops.reduce_sum(ops.square(x.to(total)), axes, keepdims, total, result)


@reduce_sum_square.def_gradient(wide=True)
def _reduce_sum_square_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    return {"x": 2 * _restore_axes(dz, x, axes) * x}


@composite(Trait.REDUCTION, Trait.MIXING)
def reduce_l2(ops: Ops, x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The square root of the sum of the squares."""
    return compute_wide(x, lambda a: ops.sqrt(ops.reduce_sum_square(a, axes, keepdims)))


@reduce_l2.def_gradient(wide=True)
def _reduce_l2_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    return {"x": _restore_axes(ops.where(z == 0, 0, dz / z), x, axes) * x}


@composite(Trait.REDUCTION, Trait.PARTIAL)
def reduce_log_sum(ops: Ops, x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The logarithm of the sum."""
    require_float(x)
    return ops.log(ops.reduce_sum(x, axes, keepdims, out=x.dtype.working)).to(x.dtype)


@composite(Trait.REDUCTION, Trait.SOFTMAX, Trait.POLE_FREE)
def reduce_log_sum_exp(
    ops: Ops, x: Tensor, axes: Ints | None = None, keepdims: bool = False
) -> Tensor:
    """The logarithm of the sum of exp(x). It does not overflow where exp(x) would."""
    require_float(x)
    wide = x.wide()
    peak = ops.reduce_max(wide, axes, True)
    peak = ops.where(ops.isfinite(peak), peak, 0)
    y = ops.log(ops.reduce_sum(ops.exp(wide - peak), axes, True)) + peak
    return y.to(x.dtype).reshape(_reduced_type(x, axes, keepdims, x.dtype).shape)


@reduce_log_sum_exp.def_gradient(wide=True)
def _reduce_log_sum_exp_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axes: Axes, **_: Any
) -> Gradients:
    total = _restore_axes(ops.reduce_log_sum_exp(x, axes), x, axes)  # z may be narrow
    return {"x": _restore_axes(dz, x, axes) * ops.exp(x - total)}


@primitive(Trait.SUM, Trait.ALONG_AXIS)
def cumsum(
    x: Tensor,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
    lowering: Lowering = "default",
) -> TensorType:
    """The running sum along the axis. `exclusive` leaves out each element's own value, and
    `reverse` runs from the end."""
    normalize_axis(axis, x.rank)
    return TensorType(choose_sum_dtypes(x.dtype, accumulate, out)[1], x.shape)


@cumsum.def_formula
def _cumsum_formula(ops: Ops, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    need(exclusive or reverse, f"cumsum of {x.dtype}")
    axis %= x.rank
    if reverse:
        return ops.flip(ops.cumsum(ops.flip(x, axis), axis, exclusive), axis)
    return ops.cumsum(ops.pad(x, [(1, 0)], axes=axis)[along(axis, slice(-1))], axis)


@cumsum.def_gradient()
def _cumsum_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, axis: int, exclusive: bool, reverse: bool
) -> Gradients:
    return {"x": ops.cumsum(dz, axis, exclusive, not reverse)}


@primitive(Trait.ALONG_AXIS, Trait.PARTIAL)
def cumprod(
    x: Tensor,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> TensorType:
    """The running product along the axis. `exclusive` and `reverse` are as for `cumsum`."""
    normalize_axis(axis, x.rank)
    return TensorType(choose_sum_dtypes(x.dtype, accumulate, out)[1], x.shape)


@cumprod.def_formula
def _cumprod_formula(ops: Ops, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """Each round doubles the run of factors that an element holds."""
    axis %= x.rank

    def shift(a: Tensor, by: int) -> Tensor:
        padded = ops.pad(a, [(0, by) if reverse else (by, 0)], value=1, axes=axis)
        return padded.narrow(axis, by if reverse else 0, x.shape[axis])

    y = shift(x.wide(), 1) if exclusive else x.wide()
    for round_ in range(max(int(x.shape[axis]) - 1, 0).bit_length()):
        y *= shift(y, 1 << round_)
    return y.to(x.dtype)


@cumprod.def_gradient(wide=True)
def _cumprod_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, axis: int, exclusive: bool, reverse: bool
) -> Gradients:
    """The later products over the element. A line's first zero gets them with a 1 in its place."""
    is_zero = x == 0
    zeros = ops.cumsum(is_zero.to(I32), axis, reverse=reverse)
    is_first = is_zero & (zeros == 1)
    shares = dz.to(x.dtype) * ops.cumprod(ops.where(is_first, 1, x), axis, exclusive, reverse)
    has_zero = zeros > (is_zero.to(I32) if exclusive else 0)
    at_zero, before_zero = (
        ops.cumsum(each, axis, exclusive, not reverse)
        for each in (shares, ops.where(has_zero, 0, shares))
    )
    return {"x": ops.where(is_first, at_zero, before_zero / ops.where(is_zero, 1, x))}


@primitive(Trait.SOFTMAX, Trait.ALONG_AXIS)
def softmax(x: Tensor, axis: int = -1, lowering: Lowering = "default") -> TensorType:
    """exp(x) over its sum along the axis."""
    require_float(x)
    normalize_axis(axis, x.rank)
    return x.type


@softmax.def_gradient(wide=True)
def _softmax_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, axis: int) -> Gradients:
    shares = dz * z  # PyTorch's GPU kernel gets these already rounded
    return {"x": shares - z * ops.reduce_sum(shares, axis, keepdims=True)}


@primitive(Trait.SOFTMAX, Trait.ALONG_AXIS, Trait.MIXING)
def log_softmax(x: Tensor, axis: int = -1) -> TensorType:
    """The logarithm of softmax. It stays finite where softmax underflows."""
    require_float(x)
    normalize_axis(axis, x.rank)
    return x.type


@log_softmax.def_gradient(wide=True)
def _log_softmax_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, axis: int) -> Gradients:
    return {"x": dz - ops.exp(z) * ops.reduce_sum(dz, axis, keepdims=True)}
