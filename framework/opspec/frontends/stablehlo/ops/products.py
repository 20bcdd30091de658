"""Dot products, convolutions, the batch norm and the triangular solve."""

import re
import string
from collections.abc import Callable, Sequence
from typing import Any

from opspec.frontends.mlir.translation import Translation
from opspec.frontends.stablehlo.ops.reductions import choose_accumulator
from opspec.frontends.stablehlo.ops.shapes import (
    fold_integers,
    list_others,
    pad,
    permute,
    unpermute,
)
from opspec.frontends.stablehlo.table import Ints, stablehlo
from opspec.mlir.types import parse_type
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


def _multiply(t: Translation, product: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    """A sum of products in the result's dtype. `product` takes `accumulate` and `out`."""
    result = t.get_result_dtype()
    dtype = I32 if result == BOOL else result
    if a.dtype != b.dtype or not (a.dtype.is_float and dtype.is_float):
        a, b = a.to(dtype), b.to(dtype)
    return product(a, b, accumulate=choose_accumulator(t, dtype), out=dtype).to(result)


def _einsum(t: Translation, equation: str, a: Tensor, b: Tensor) -> Tensor:
    return _multiply(t, lambda *pair, **dtypes: t.ops.einsum(pair, equation, **dtypes), a, b)


@stablehlo("dot")
def _dot(t: Translation, a: Tensor, b: Tensor) -> Tensor:
    return _multiply(t, t.ops.matmul, a, b)


@stablehlo("einsum")
def _einsum_op(t: Translation, a: Tensor, b: Tensor, *, einsum_config: str) -> Tensor:
    return _einsum(t, einsum_config, a, b)


@stablehlo("dot_general")
def _dot_general(
    t: Translation, a: Tensor, b: Tensor, *, dot_dimension_numbers: dict[str, Ints]
) -> Tensor:
    batch_a, summed_a, batch_b, summed_b = (
        dot_dimension_numbers.get(f"{side}_{kind}_dimensions", [])
        for side in ("lhs", "rhs")
        for kind in ("batching", "contracting")
    )
    if not batch_a and summed_a == [a.rank - 1] and summed_b == [0] and b.rank <= 2:
        return _dot(t, a, b)
    shared = dict(zip([*batch_b, *summed_b], [*batch_a, *summed_a], strict=True))
    of_a, of_b = range(a.rank), [shared.get(n, a.rank + n) for n in range(b.rank)]
    of_y = [
        *batch_a,
        *list_others(a.rank, [*batch_a, *summed_a]),
        *(n for n in of_b if n >= a.rank),
    ]
    words = ["".join(string.ascii_letters[n] for n in each) for each in (of_a, of_b, of_y)]
    return _einsum(t, "{},{}->{}".format(*words), a, b)


@stablehlo("convolution", "dynamic_conv")
def _convolution(
    t: Translation,
    x: Tensor,
    w: Tensor,
    dynamic_padding: Tensor | None = None,
    *,
    dimension_numbers: str,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Sequence[int] = (),
    padding: Sequence[Ints] = (),
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    window_reversal: Sequence[bool] = (),
) -> Tensor:
    ops, spatial = t.ops, x.rank - 2
    of_x, of_w, of_y = _parse_layouts(dimension_numbers, spatial)
    x, w = permute(x, of_x), permute(w, of_w)
    sides = padding if dynamic_padding is None else fold_integers(t, dynamic_padding)
    sides = sides or [[0, 0]] * spatial
    if set(lhs_dilation) - {1} or any(n < 0 for pair in sides for n in pair):
        gaps = [0, 0, *(n - 1 for n in lhs_dilation)]
        x = pad(t, x, ops.literal(0, x.dtype), [[0, 0], [0, 0], *sides], gaps)
        sides = [[0, 0]] * spatial
    if flipped := [2 + axis for axis, is_flipped in enumerate(window_reversal) if is_flipped]:
        w = ops.flip(w, flipped)
    if batch_group_count > 1:  # each group of the batch becomes a group of features
        batch, (features, *image) = x.shape[0] // batch_group_count, x.shape[1:]
        x = x.reshape([batch_group_count, batch, features, *image])
        x = permute(x, [1, 0, *range(2, x.rank)]).reshape([batch, x.shape[0] * features, *image])
    if 0 in parse_type(t.op.result_types[0]).shape([1] * x.rank):  # which our op refuses
        return ops.full(TensorType(t.get_result_dtype(), t.get_result_shape()), 0)
    if not spatial:
        x, w = x[..., None], w[..., None]

    def convolve(x: Tensor, w: Tensor, **dtypes: Any) -> Tensor:
        window = {
            "padding": sides or 0,
            "stride": window_strides or 1,
            "dilation": rhs_dilation or 1,
        }
        return ops.conv(x, w, groups=feature_group_count * batch_group_count, **window, **dtypes)

    y = _multiply(t, convolve, x, w)
    return unpermute(y if spatial else y[..., 0], of_y)


def _parse_layouts(text: str, spatial: int) -> list[Ints]:
    """From `[b, 0, f]x[0, i, o]->[b, 0, f]`: each tensor's axes in our order, NCW or OIW."""
    layouts = [each.split(", ") for each in re.findall(r"\[([\w, ]*)\]", text)]
    orders = [[*first, *map(str, range(spatial))] for first in ("bf", "oi", "bf")]
    require([*map(sorted, layouts)] == [*map(sorted, orders)], f"opspec cannot read {text}")
    return [[*map(layout.index, order)] for layout, order in zip(layouts, orders, strict=True)]


@stablehlo("batch_norm_inference")
def _batch_norm_inference(
    t: Translation, x: Tensor, *parameters: Tensor, epsilon: float, feature_index: int
) -> Tensor:
    """Written out, since a compiler may round each of these steps to x's dtype."""
    scale, offset, mean, variance = (
        each.reshape([*each.shape, *[1] * (x.rank - 1 - feature_index)]) for each in parameters
    )
    return scale * ((x - mean) / t.ops.sqrt(variance + epsilon)) + offset


@stablehlo("triangular_solve")
def _triangular_solve(
    t: Translation,
    a: Tensor,
    b: Tensor,
    *,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose_a: str,
) -> Tensor:
    """By substitution, a row at a time."""
    ops, swap = t.ops, [*range(a.rank - 2), a.rank - 1, a.rank - 2]
    if (transpose_a != "NO_TRANSPOSE") == left_side:
        a, lower = permute(a, swap), not lower
    rest, rows = b if left_side else permute(b, swap), []
    if not lower:
        a, rest = ops.flip(a, [-2, -1]), ops.flip(rest, -2)
    for n in range(a.shape[-1]):
        column = a[..., n:, n : n + 1]
        rows.append(rest[..., :1, :] if unit_diagonal else rest[..., :1, :] / column[..., :1, :])
        rest = rest[..., 1:, :] - column[..., 1:, :] * rows[-1]
    y = ops.concat(rows if lower else rows[::-1], -2)
    return y if left_side else permute(y, swap)
