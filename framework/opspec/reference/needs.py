"""Which tensors of a sampled graph need a bound of their own.

The samples alone take the errors to the outputs. A bound on the way only decides a jump or a pole,
or shapes the bound of an output. To carry one costs more than all the samples, so most go without.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum

from opspec.reference.kinds import (
    EXPONENTIAL,
    MOVES,
    PARTIAL,
    PRODUCTS,
    SUMS,
    can_jump,
    mask_user_op,
)
from opspec_lowering.graph import Node, Number, Ref

LEAST_POOLED = 16  # elements, whose samples tell a variance together
# A result of these stays put up to an edge, but does not jump there.
_BENT = frozenset({"relu", "hard_sigmoid", "clip", "maximum", "minimum"})


class Need(IntEnum):
    NONE = 0
    ROUGH = 1  # it may be too wide for elements that are unlike their row and their column
    CLOSE = 2


def find_uncarried(nodes: Sequence[Node], outputs: Collection[str]) -> dict[str, Need]:
    """Finds the results that need no bound, or only one that their own samples give."""
    needs = dict.fromkeys(outputs, Need.CLOSE)
    uncarried: dict[str, Need] = {}
    for node in map(mask_user_op, reversed(nodes)):
        need = max(needs.get(y.name, Need.NONE) for y in node.results)
        need = max(need, _find_own_need(node))
        if need == Need.NONE or (need == Need.ROUGH and _can_pool(node)):
            uncarried |= {y.name: need for y in node.results}
            continue
        if node.op in PRODUCTS | SUMS:  # it averages over its operands' bounds
            need = max(Need.ROUGH, _find_own_need(node))
        for x in node.operands:
            if isinstance(x, Ref):
                needs[x.name] = max(need, needs.get(x.name, Need.NONE))
    return uncarried


def _find_own_need(node: Node) -> Need:
    """It is none if a few samples show all that the operands' errors can do to the results."""
    dtypes = [y.type.dtype for y in node.results]
    if node.step or not all(dtype.is_float and dtype.bits >= 16 for dtype in dtypes):
        return Need.CLOSE  # the rules for a gradient read bounds
    if node.op == "convert":  # its jumps are no larger than a rounding
        old = node.arguments["x"].type.dtype
        return Need.NONE if old.is_float and old.bits < dtypes[0].bits else Need.ROUGH
    by_number = node.op == "divide" and isinstance(node.arguments["b"], Number)
    if by_number or node.op in MOVES or node.op in _BENT:
        return Need.NONE
    if can_jump(node.op) or node.op in PARTIAL:
        return Need.CLOSE
    return Need.ROUGH if node.op in EXPONENTIAL else Need.NONE


def _can_pool(node: Node) -> bool:
    """Whether the errors of a result go by its rows and its columns, of which it has enough."""
    shape = node.results[0].type.shape
    has_rows = bool(shape) and int(shape[-1]) >= LEAST_POOLED
    return node.op in PRODUCTS and (has_rows or (node.op == "conv" and int(shape[-1]) >= 4))
