"""Which cases are judged by layers when nobody has asked for it."""

from opspec.program.liberties import Liberties
from opspec.verdict.layers.cutting import Layering
from opspec.verdict.oracle import LEAST_STREAMED, Oracle
from opspec.verdict.strength import measure_relative_tolerance

# A fault in one of this many layers in a row is small beside the roundings of all the others.
_DEEP = 12
_COARSE = 0.02  # of an output's size
# Through this many layers, as through a softmax and past a residual, a fault shrinks to a
# hundredth. Any roundings to 16 bits or to TF32 then hide it.
_DAMPING = 4
_COARSE_IF_DAMPED = _COARSE / 100


def is_coarse(layering: Layering, oracle: Oracle, allow: Liberties) -> bool:
    """Whether the whole graph's tolerance may hide a fault that a layer's would not."""
    if layering.depth >= _DEEP:
        return True
    if sum(y.type.size for y in oracle.program.graph.outputs.values()) > LEAST_STREAMED:
        # Its tolerances were not kept, and to derive them again costs as much as the layers do.
        is_narrow = any(y.type.dtype.bits <= 16 for y in layering.graph.outputs.values())
        return is_narrow and layering.depth >= _DAMPING
    most = _COARSE_IF_DAMPED if layering.depth >= _DAMPING else _COARSE
    expectations = oracle.get_criteria(allow).expectations
    return any(measure_relative_tolerance(each) > most for each in expectations)
