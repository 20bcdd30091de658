"""Which of a graph's constants are weights: those that reach a compiler's runtime in a file."""

from opspec_lowering.graph import Graph, Ref
from opspec_lowering.graph.dtypes import BOOL

# Up to this in all, the constants are a part of the code, as a small model's would be.
MOST_INLINE_BYTES = 32 << 20
_SMALLEST_WEIGHT_BYTES = 256  # below are shapes and scalars, which an importer may need to see
SCOPE = "model"  # of the weights, as IREE's parameters


def list_weights(graph: Graph) -> tuple[Ref, ...]:
    if sum(ref.type.nbytes for ref in graph.constants) <= MOST_INLINE_BYTES:
        return ()
    # Systems and their releases differ in how they store a bool.
    numbers = (ref for ref in graph.constants if ref.type.dtype != BOOL)
    return tuple(ref for ref in numbers if ref.type.nbytes >= _SMALLEST_WEIGHT_BYTES)
