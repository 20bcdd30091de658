"""The results' shapes, for the ops whose entries in the table go by them.

PyTorch knows these when it traces, but MLIR may have a `?`, or a list of tensors with no types.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opspec.frontends.torch.aten.call import Term
from opspec_lowering.graph import Array, Shape

# A rule takes the op's arguments, and gives a shape or a list of them.
Rule = Callable[..., Shape | list[Shape]]
SHAPES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], None]:
    return lambda rule: SHAPES.update(dict.fromkeys(names, rule))


def _make_blank(x: Term) -> Array:
    """An array of its shape that takes no memory."""
    return np.empty(x.shape, np.dtype([]))


def _replace_axis(x: Term, axis: int, extents: Sequence[int]) -> Shape:
    axis = range(x.rank)[axis]
    return (*x.shape[:axis], *extents, *x.shape[axis + 1 :])


_rule("zeros", "ones", "full", "empty.memory_format")(lambda size, *_: tuple(size))
_rule("new_zeros", "new_ones", "new_full", "new_empty")(lambda x, size, *_: tuple(size))
_rule("zeros_like", "ones_like", "full_like", "empty_like", "zero")(lambda x, *_: x.shape)
_rule("fill.Scalar", "fill.Tensor", "copy", "masked_scatter")(lambda x, *_: x.shape)
_rule("view_as", "reshape_as", "expand_as")(lambda x, other: other.shape)
_rule("view", "_unsafe_view", "reshape")(lambda x, size: _make_blank(x).reshape(size).shape)
_rule("unsqueeze")(lambda x, axis: np.expand_dims(_make_blank(x), axis).shape)
_rule("linear")(lambda x, weight, bias: (*x.shape[:-1], *weight.shape[:-1]))
_rule("arange")(lambda end, *_: (math.ceil(end),))
_rule("arange.start")(lambda start, end, *_: (math.ceil(end - start),))
_rule("arange.start_step")(lambda start, end, step, *_: (math.ceil((end - start) / step),))
_rule("prims.iota")(lambda length, *_: (length,))
_rule("linspace")(lambda start, end, steps, *_: (steps,))
_rule("eye")(lambda rows, *_: (rows, rows))
_rule("eye.m")(lambda rows, columns, *_: (rows, columns))
_rule("unbind.int")(lambda x, axis: [_replace_axis(x, axis, [])] * x.shape[axis])


@_rule("squeeze", "squeeze.dim", "squeeze.dims", "prims.squeeze")
def _squeeze(x: Term, axes: Any = None) -> Shape:
    listed = range(x.rank) if axes is None else np.ravel(axes) % max(x.rank, 1)
    return tuple(n for axis, n in enumerate(x.shape) if n != 1 or axis not in listed)


@_rule("flatten.using_ints", "prims.collapse")
def _flatten(x: Term, first: int, last: int) -> Shape:
    first, end = first % max(x.rank, 1), last % max(x.rank, 1) + 1
    return (*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])


@_rule("unflatten.int")
def _unflatten(x: Term, axis: int, sizes: Sequence[int]) -> Shape:
    return _make_blank(x).reshape(_replace_axis(x, axis, sizes)).shape


@_rule("expand", "broadcast_to")
def _expand(x: Term, size: Sequence[int], *_: Any) -> Shape:
    return tuple(x.shape[axis] if n == -1 else n for axis, n in enumerate(size, -len(size)))


@_rule("split.Tensor", "split.sizes", "split_with_sizes")
def _split(x: Term, sizes: int | Sequence[int], axis: int) -> list[Shape]:
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[axis] - n) for n in range(0, x.shape[axis] or 1, sizes)]
    return [_replace_axis(x, axis, [size]) for size in sizes]


@_rule("chunk")
def _chunk(x: Term, count: int, axis: int) -> Shape | list[Shape]:
    return SHAPES["split.Tensor"](x, -(-x.shape[axis] // count), axis)


def _resize(x: Term, sizes: Sequence[int] | None, *others: Any) -> Shape:
    if sizes is None:
        sizes = [int(n * scale) for n, scale in zip(x.shape[2:], others[-1], strict=True)]
    return (*x.shape[: -len(sizes)], *sizes)


for _mode in ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "bicubic2d"):
    _rule(f"upsample_{_mode}", f"upsample_{_mode}.vec")(_resize)
for _rank in (1, 2, 3):
    _rule(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(_resize)
