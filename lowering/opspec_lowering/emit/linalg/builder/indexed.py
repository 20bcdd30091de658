"""Reads at positions that are data. The caller keeps them in range."""

from collections.abc import Callable
from typing import Any

from opspec_lowering.emit.linalg.builder.core import Emitter, Value
from opspec_lowering.emit.linalg.builder.pointwise import Reader, reader
from opspec_lowering.emit.linalg.builder.region import emit_generic
from opspec_lowering.emit.linalg.builder.scalar import Scalar, loop_index
from opspec_lowering.graph import Shape, TensorType


def gather(
    x: Value,
    indices: Value,
    shape: Shape,
    first_loop: int,
    body: Callable[[list[Scalar], Scalar, Reader], Scalar],
) -> Value:
    """`body(at, index, source)` of each element. The indices' axes start at `first_loop`."""
    type_ = TensorType(x.dtype, shape)

    def emit(emitter: Emitter) -> Any:
        source = reader(emitter, x)
        return emit_generic(
            [Scalar(emitter(indices), indices.dtype)],
            [Scalar(emitter.empty(type_), x.dtype)],
            len(shape),
            lambda loops: [loops[first_loop : first_loop + indices.rank], loops],
            lambda index, _: [body([loop_index(n) for n in range(len(shape))], index, source)],
        )[0]

    return Value(type_, emit)
