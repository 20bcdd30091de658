"""Which ops do what to the errors of their operands, by their traits."""

import dataclasses
from collections.abc import Sequence

from opspec_lowering.graph import Node
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import OPS, Trait, has_trait


def _find_ops(*traits: Trait) -> frozenset[str]:
    return frozenset(name for name in OPS if has_trait(name, *traits))


PRODUCTS = _find_ops(Trait.PRODUCT)
SUMS = _find_ops(Trait.SUM)
RANKING = _find_ops(Trait.RANKING)
COMPARISONS = _find_ops(Trait.COMPARISON)
REARRANGEMENTS = _find_ops(Trait.REARRANGEMENT)
MOVES = _find_ops(Trait.MOVE)
SELECTIONS = _find_ops(Trait.SELECTION)
MIXING = _find_ops(Trait.MIXING)
CANCELLING = _find_ops(Trait.CANCELLING)
POLE_FREE = _find_ops(Trait.POLE_FREE)
PARTIAL = _find_ops(Trait.PARTIAL)
EXPONENTIAL = _find_ops(Trait.EXPONENTIAL)


def is_user_op(op: str) -> bool:
    """Whether a user defined the op. Nothing is known of it, even if it has the name of ours."""
    return op in OPS and not OPS[op].is_built_in


def is_product(node: Node) -> bool:
    """Attention counts, since it holds two."""
    return has_trait(node.op, Trait.PRODUCT) or node.op == "attention"


def count_products(nodes: Sequence[Node]) -> int:
    """How many may run, with each turn of a loop."""
    return sum(times for node, times in runs(nodes) if is_product(node))


def mask_user_op(node: Node) -> Node:
    """Gives a user's node an empty name for its op, so that no rule for one of ours matches it."""
    return dataclasses.replace(node, op="") if is_user_op(node.op) else node


def can_jump(op: str) -> bool:
    """Whether a small change of an operand may change the result by much. A user's op may."""
    return has_trait(op, Trait.JUMPING) or not op
