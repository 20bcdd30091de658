"""Which cases are judged by layers when nobody has asked for it."""

from collections.abc import Sequence

from opspec.verdict.comparison import Expectation
from opspec.verdict.layers.cutting import Layering
from opspec.verdict.strength import measure_relative_tolerance
from opspec_lowering.graph import Graph

# A fault in one of this many layers in a row is small beside the roundings of all the others.
_DEEP = 12
_COARSE = 0.02  # of an output's size
_LARGE = 1 << 25  # elements, in a graph's constants and results together


def is_coarse(layering: Layering, expectations: Sequence[Expectation]) -> bool:
    """Whether the whole graph's tolerance may hide a fault that a layer's would not."""
    if layering.depth >= _DEEP:
        return True
    return any(measure_relative_tolerance(each) > _COARSE for each in expectations)


def is_large(graph: Graph) -> bool:
    """Whether its layers cost too much to be judged again for each further data set."""
    results = (y for node in graph.nodes for y in node.results)
    return sum(x.type.size for x in (*graph.constants, *results)) > _LARGE
