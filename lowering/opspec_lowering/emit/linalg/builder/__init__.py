"""The primitives that ops are written in."""

from opspec_lowering.emit.linalg.builder.core import Emitter, Value, placeholder
from opspec_lowering.emit.linalg.builder.indexed import gather
from opspec_lowering.emit.linalg.builder.movement import (
    barrier,
    concat,
    constant,
    extract_slice,
    insert_slice,
    pad,
    reshape,
)
from opspec_lowering.emit.linalg.builder.pointwise import (
    Reader,
    broadcast,
    cast,
    elementwise,
    extent,
    full,
    generate,
)
from opspec_lowering.emit.linalg.builder.scalar import (
    INDEX,
    Scalar,
    loop_index,
    maximum,
    minimum,
    number,
    select,
)
from opspec_lowering.emit.linalg.builder.stages import emit_stages
from opspec_lowering.emit.linalg.builder.structured import (
    contract,
    generic,
    named,
    reduce,
    transpose,
    widens_to,
)

__all__ = [
    "INDEX",
    "Emitter",
    "Reader",
    "Scalar",
    "Value",
    "barrier",
    "broadcast",
    "cast",
    "concat",
    "constant",
    "contract",
    "elementwise",
    "emit_stages",
    "extent",
    "extract_slice",
    "full",
    "gather",
    "generate",
    "generic",
    "insert_slice",
    "loop_index",
    "maximum",
    "minimum",
    "named",
    "number",
    "pad",
    "placeholder",
    "reduce",
    "reshape",
    "select",
    "transpose",
    "widens_to",
]
