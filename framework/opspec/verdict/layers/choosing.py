"""Which cases are judged by layers when nobody has asked for it."""

from collections.abc import Sequence

from opspec.verdict.comparison import Expectation
from opspec.verdict.layers.cutting import Layering
from opspec.verdict.strength import measure_relative_tolerance

# A fault in one of this many layers in a row is small beside the roundings of all the others.
_DEEP = 12
_COARSE = 0.02  # of an output's size


def is_coarse(layering: Layering, expectations: Sequence[Expectation]) -> bool:
    """Whether the whole graph's tolerance may hide a fault that a layer's would not."""
    if layering.depth >= _DEEP:
        return True
    return any(measure_relative_tolerance(each) > _COARSE for each in expectations)
