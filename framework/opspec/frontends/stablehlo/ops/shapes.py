"""Constants, and the ops that only move elements. A dynamic form's sizes are folded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.frontends.mlir.translation import Translation, translates
from opspec.frontends.stablehlo.table import Ints, stablehlo, strip_broadcast
from opspec.mlir.syntax import Op
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


def fold_integers(t: Translation, x: Tensor) -> Any:
    return t.fold(x).tolist()


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else x.ops.transpose(x, order)


def unpermute(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis i goes to the place order[i]."""
    return permute(x, np.argsort(order).tolist())


def list_others(rank: int, axes: Sequence[int]) -> Ints:
    return [axis for axis in range(rank) if axis not in axes]


def crop(x: Tensor, slices: Sequence[slice]) -> Tensor:
    is_whole = all(len(range(n)[each]) == n for n, each in zip(x.shape, slices, strict=True))
    return x if is_whole else x[tuple(slices)]


@translates("stablehlo.constant", "chlo.constant")
def _constant(t: Translation, op: Op, operands: list[Tensor]) -> Tensor:
    return t.add_literal(op.get("value"))


@stablehlo("iota", "dynamic_iota")
def _iota(t: Translation, sizes: Tensor | None = None, *, iota_dimension: int) -> Tensor:
    shape = t.get_result_shape() if sizes is None else tuple(fold_integers(t, sizes))
    line = (shape[iota_dimension], *[1] * (len(shape) - 1 - iota_dimension))
    return t.broadcast(t.ops.iota(TensorType(t.get_result_dtype(), line), 0), shape)


@stablehlo("get_dimension_size")
def _get_dimension_size(t: Translation, x: Tensor, *, dimension: int) -> Tensor:
    return t.ops.literal(x.shape[dimension], I32)


@stablehlo("reshape", "dynamic_reshape")
def _reshape(t: Translation, x: Tensor, sizes: Tensor | None = None) -> Tensor:
    return x.reshape(t.get_result_shape() if sizes is None else fold_integers(t, sizes))


@stablehlo("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast_in_dim(
    t: Translation, x: Tensor, sizes: Tensor | None = None, *, broadcast_dimensions: Ints
) -> Tensor:
    shape = t.get_result_shape() if sizes is None else fold_integers(t, sizes)
    if (small := strip_broadcast(t, x)).rank:
        axes = broadcast_dimensions[x.rank - small.rank :]
        extents = dict(zip(axes, small.shape, strict=True))
        aligned = [extents.get(axis, 1) for axis in range(min(axes), len(shape))]
        small = permute(small, np.argsort(axes).tolist()).reshape(aligned)
    return t.broadcast(small, shape)


@stablehlo("broadcast")
def _broadcast(t: Translation, x: Tensor, *, broadcast_sizes: Ints) -> Tensor:
    return t.broadcast(x, [*broadcast_sizes, *x.shape])


@stablehlo("transpose")
def _transpose(t: Translation, x: Tensor, *, permutation: Ints) -> Tensor:
    return permute(x, permutation)


@stablehlo("reverse")
def _reverse(t: Translation, x: Tensor, *, dimensions: Ints) -> Tensor:
    return t.ops.flip(x, dimensions) if dimensions else x


@stablehlo("concatenate")
def _concatenate(t: Translation, *tensors: Tensor, dimension: int) -> Tensor:
    return t.ops.concat(tensors, dimension)


@stablehlo("slice")
def _slice(
    t: Translation, x: Tensor, *, start_indices: Ints, limit_indices: Ints, strides: Ints
) -> Tensor:
    ranges = zip(start_indices, limit_indices, x.shape, strict=True)
    require(all(0 <= start <= limit <= n for start, limit, n in ranges), f"it reaches outside {x}")
    return crop(x, [*map(slice, start_indices, limit_indices, strides)])


@stablehlo("real_dynamic_slice")
def _real_dynamic_slice(t: Translation, x: Tensor, *lists: Tensor) -> Tensor:
    starts, limits, strides = (fold_integers(t, each) for each in lists)
    return _slice(t, x, start_indices=starts, limit_indices=limits, strides=strides)


@stablehlo("pad")
def _pad(
    t: Translation,
    x: Tensor,
    value: Tensor,
    *,
    edge_padding_low: Ints,
    edge_padding_high: Ints,
    interior_padding: Ints,
) -> Tensor:
    return pad(
        t, x, value, [*zip(edge_padding_low, edge_padding_high, strict=True)], interior_padding
    )


@stablehlo("dynamic_pad")
def _dynamic_pad(t: Translation, x: Tensor, value: Tensor, *lists: Tensor) -> Tensor:
    low, high, interior = (fold_integers(t, each) for each in lists)
    return pad(t, x, value, [*zip(low, high, strict=True)], interior)


def pad(
    t: Translation, x: Tensor, value: Tensor, sides: Sequence[Sequence[int]], interior: Ints
) -> Tensor:
    """The interior comes first, and a negative side then crops."""
    ops, number = t.ops, t.find_number(value)
    if number is None:
        inside = ops.full(TensorType(BOOL, x.shape), True)
        inside = pad(t, inside, ops.literal(False, BOOL), sides, interior)
        return ops.where(inside, pad(t, x, ops.literal(0, x.dtype), sides, interior), value)
    for axis, gap in enumerate(interior):
        if gap and (extent := x.shape[axis]) > 1:
            spread = ops.pad(ops.unsqueeze(x, axis + 1), [[0, gap]], value=number, axes=[axis + 1])
            x = spread.reshape([*x.shape[:axis], extent * (gap + 1), *x.shape[axis + 1 :]])
            x = x.narrow(axis, 0, x.shape[axis] - gap)
    if any(n > 0 for pair in sides for n in pair):
        x = ops.pad(x, [[max(n, 0) for n in pair] for pair in sides], value=number)
    cuts = zip(sides, x.shape, strict=True)
    return crop(x, [slice(max(-low, 0), max(n + min(high, 0), 0)) for (low, high), n in cuts])
