"""How much further data a large model gets. It goes by counted work, so it is alike everywhere."""

import sys
from collections.abc import Sequence

from opspec.program.program import Program
from opspec.reference.loops import unroll_loops
from opspec.reference.work import count_work
from opspec_lowering.graph import Node, Ref
from opspec_lowering.ops import Trait, has_trait

# For the references of all further data sets, and for the search's probes, which cost far less.
_FOR_DATA_SETS, _FOR_PROBES = 1 << 27, 1 << 28
# Products, one behind another. With fewer, a graph is a kernel, and gets all its data at any size.
_DEEP = 4


def count_affordable_data_sets(program: Program) -> int:
    """At least one, since a kernel that returns its last result passes with the given data."""
    return _divide_budget(_FOR_DATA_SETS, program)


def count_affordable_probes(program: Program) -> int:
    return _divide_budget(_FOR_PROBES, program)


def _divide_budget(budget: int, program: Program) -> int:
    nodes = unroll_loops(program.graph).nodes
    if _measure_depth(nodes) < _DEEP:
        return sys.maxsize
    return max(budget // max(count_work(nodes), 1), 1)


def _measure_depth(nodes: Sequence[Node]) -> int:
    """Counts the products on the longest way through the forward pass."""
    depths: dict[str, int] = {}
    for node in nodes:
        before = max(
            (depths.get(x.name, 0) for x in node.operands if isinstance(x, Ref)), default=0
        )
        own = 2 if node.op == "attention" else int(has_trait(node.op, Trait.PRODUCT))
        depths.update({y.name: before + (0 if node.step else own) for y in node.results})
    return max(depths.values(), default=0)
