"""How much work a graph is. Budgets go by this count, and never by the clock."""

import math
from collections.abc import Iterable

from opspec.reference.kinds import PRODUCTS, REARRANGEMENTS
from opspec_lowering.graph import Node, Ref

# The unit is one element of an elementwise op's result. BLAS does this many products in that time.
_PRODUCTS_AN_ELEMENT = 256
_READS_AN_ELEMENT = 4
_STEPS_A_SCORE = 3


def count_work(nodes: Iterable[Node]) -> int:
    """Counts, roughly, the work of nodes whose loops are written out."""
    return sum(map(_count_node_work, nodes))


def _count_node_work(node: Node) -> int:
    if node.op in REARRANGEMENTS:
        return 0
    work = sum(y.type.size for y in node.results)
    sizes = [x.type.size for x in node.operands if isinstance(x, Ref)]
    if node.op in PRODUCTS:
        products = math.isqrt(work * math.prod(sorted(sizes)[-2:]))  # exact for two matrices
        return work + sum(sizes) // _READS_AN_ELEMENT + products // _PRODUCTS_AN_ELEMENT
    if node.op == "attention":
        (*rows, depth), keys = node.arguments["q"].type.shape, node.arguments["k"].type.shape[-2]
        scores = math.prod(map(int, rows)) * int(keys)
        return work + scores * _STEPS_A_SCORE + 2 * scores * int(depth) // _PRODUCTS_AN_ELEMENT
    return work
