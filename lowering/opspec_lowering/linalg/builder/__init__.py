"""The primitives that ops are written in."""

from opspec_lowering.linalg.builder.core import Emitter, Tensor, placeholder
from opspec_lowering.linalg.builder.indexed import gather
from opspec_lowering.linalg.builder.movement import (
    barrier,
    concat,
    constant,
    extract_slice,
    insert_slice,
    pad,
    reshape,
)
from opspec_lowering.linalg.builder.pointwise import (
    Reader,
    broadcast,
    broadcast_shape,
    cast,
    elementwise,
    extent,
    full,
    generate,
)
from opspec_lowering.linalg.builder.scalar import (
    INDEX,
    Scalar,
    loop_index,
    maximum,
    minimum,
    number,
    select,
)
from opspec_lowering.linalg.builder.stages import staged
from opspec_lowering.linalg.builder.structured import (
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
    "Tensor",
    "barrier",
    "broadcast",
    "broadcast_shape",
    "cast",
    "concat",
    "constant",
    "contract",
    "elementwise",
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
    "staged",
    "transpose",
    "widens_to",
]
