"""One call of an ATen op, and what the table's entries write it with."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.rounding import nearest
from opspec.program.tracing import GraphOps
from opspec_lowering.graph import Array, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL, F32, F64, I64, U8, DType
from opspec_lowering.graph.errors import RuleError

# A traced tensor, or a bare number where the op's schema allows one.
Term: TypeAlias = Any
# By a node's result: the tensor that its gradient goes to in place of the node's operand, if any.
Detours = dict[str, Ref | None]


class Random(RuleError):
    """The op draws random numbers."""


def is_number(x: Term) -> bool:
    return isinstance(x, int | float)


@dataclass(frozen=True)
class Call:
    ops: GraphOps
    results: Sequence[TensorType]
    wanted: Collection[int] = (0,)  # the results that something reads
    detours: Detours | None = None  # None if no gradient will be taken

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    def cast(self, x: Term, dtype: DType | None = None) -> Term:
        """To the result's dtype unless one is given. A number stays bare, and None stays None."""
        dtype = dtype or self.dtype
        if x is None or is_number(x):
            return x if x is None else _cast_number(x, dtype)
        # PyTorch takes these two in two steps, which round or wrap in another way than one.
        if x.dtype == F64 and dtype.is_float and dtype.bits < 32:
            x = self.ops.convert(x, F32)
        if x.dtype.is_float and dtype == U8:
            x = self.ops.convert(x, I64)
        return x if x.dtype == dtype else self.ops.convert(x, dtype)

    def widen(self, x: Term) -> Term:
        """To the dtype that PyTorch computes the result in, which is f32 for 16 bits."""
        return self.cast(x, self.dtype.working)

    def tensor(self, x: Term, dtype: DType | None = None) -> Term:
        """As `cast`, but a number becomes a tensor."""
        return self.full(x, dtype or self.dtype) if is_number(x) else self.cast(x, dtype)

    def full(self, value: float, dtype: DType, shape: Sequence[int] = ()) -> Term:
        return self._declare(
            Source("full", TensorType(dtype, tuple(shape)), (_cast_number(value, dtype),))
        )

    def constant(self, array: Array) -> Term:
        return self._declare(hold_array(array))

    def iota(self, shape: Sequence[int], axis: int = 0, dtype: DType = I64) -> Term:
        return self.ops.iota(TensorType(dtype, tuple(shape)), axis)

    def broadcast(self, x: Term, shape: Sequence[int]) -> Term:
        return x if tuple(x.shape) == tuple(shape) else self.ops.broadcast(x, shape)

    def transpose(self, x: Term, order: Sequence[int]) -> Term:
        return x if list(order) == sorted(order) else self.ops.transpose(x, order)

    def with_an_axis(self, x: Term) -> Term:
        """PyTorch lets an op name axis 0 or -1 of a tensor that has none."""
        return x if x.shape else self.ops.reshape(x, [1])

    def along(self, x: Term, axis: int, index: int | slice) -> Term:
        """`x[..., index, ...]`, with the index on this axis."""
        if isinstance(index, slice) and range(x.shape[axis])[index] == range(x.shape[axis]):
            return x
        axis %= x.rank
        before = [...] if 1 < axis == x.rank - 1 else [slice(None)] * axis
        return self.ops.getitem(x, [*before, index])

    def with_gradient_of(self, y: Term, make: Callable[[], Term]) -> Term:
        """y, but with the gradient of what `make` gives, which has y's type; none if that is None.

        It is for the ops where PyTorch's gradient is not that of our op.
        """
        if self.detours is None or not y.dtype.is_float:
            return y
        other = make()
        marked = self.ops.reshape(y, y.shape)
        self.detours[marked.value.name] = None if other is None else other.value
        return marked

    def detach(self, y: Term) -> Term:
        return self.with_gradient_of(y, lambda: None)

    def _declare(self, source: Source) -> Term:
        return self.ops.tensor(self.ops.builder.operand(source))


def _cast_number(number: float, dtype: DType) -> float:
    if dtype == BOOL:
        return bool(number)
    if not dtype.is_float:
        return (int(number) - int(dtype.lowest)) % (1 << dtype.bits) + int(dtype.lowest)
    if math.isfinite(number) and abs(number) > dtype.highest:
        return float(nearest(np.array(float(number)), dtype))
    return float(number)
