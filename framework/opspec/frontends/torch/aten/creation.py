"""Tensors that are made from numbers alone."""

from typing import Any

import numpy as np

from opspec.frontends.torch.aten.call import Call, Term, is_number
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph.dtypes import F64, I64


@aten("zeros", "zeros_like", "new_zeros", "zero")
@aten("empty.memory_format", "empty_like", "new_empty")
@aten("empty_strided", "new_empty_strided", "empty_permuted")
def zeros(t: Call, *_: Any) -> Term:
    """A function that reads what it left empty has no meaning, so zeros do as well as any."""
    return t.full(0, t.dtype, t.shape)


@aten("ones", "ones_like", "new_ones")
def ones(t: Call, *_: Any) -> Term:
    return t.full(1, t.dtype, t.shape)


@aten("full", "full_like", "fill.Scalar", "fill.Tensor")
def full(t: Call, like: Any, value: Term, *_: Any) -> Term:
    if is_number(value):
        return t.full(value, t.dtype, t.shape)
    return t.broadcast(t.cast(value), t.shape)


@aten("new_full")
def new_full(t: Call, like: Term, shape: Any, value: float, *_: Any) -> Term:
    return t.full(value, t.dtype, t.shape)


@aten("scalar_tensor")
def scalar_tensor(t: Call, value: float, *_: Any) -> Term:
    return t.full(value, t.dtype)


@aten("arange")
def count_from_zero(t: Call, *_: Any) -> Term:
    return _count(t, 0, 1)


@aten("arange.start")
def count_from(t: Call, start: float, *_: Any) -> Term:
    return _count(t, start, 1)


@aten("arange.start_step")
def count_in_steps(t: Call, start: float, end: float, step: float, *_: Any) -> Term:
    return _count(t, start, step)


@aten("prims.iota")
def iota(t: Call, length: int, start: int, step: int, *_: Any) -> Term:
    return _count(t, start, step)


def _count(t: Call, start: float, step: float) -> Term:
    dtype = t.dtype.working if t.dtype.is_float else I64
    y = t.iota(t.shape, 0, dtype)
    y = y if step == 1 else y * t.cast(step, dtype)
    return y if start == 0 else y + t.cast(start, dtype)


@aten("linspace")
def linspace(t: Call, start: float, end: float, steps: int, *_: Any) -> Term:
    """As PyTorch does it: each half from its own end, by a step that is rounded."""
    dtype = t.dtype if t.dtype.is_float else F64
    if steps == 1:
        return t.full(start, t.dtype, t.shape)
    start, end = (t.full(t.cast(each), dtype) for each in (start, end))
    step, places = (end - start) / (steps - 1), np.arange(steps)
    is_early = places < steps // 2
    counts = t.cast(t.constant(np.where(is_early, places, places - (steps - 1))), dtype)
    return t.ops.where(t.constant(is_early), start, end) + step * counts


@aten("eye", "eye.m")
def eye(t: Call, *_: Any) -> Term:
    return t.ops.eye(t.results[0])
