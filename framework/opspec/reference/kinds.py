"""Which ops do what to the errors of their operands, by their traits."""

import dataclasses

from opspec_lowering.graph import Node
from opspec_lowering.ops import OPS, Trait, has_trait


def _find_ops(*traits: Trait) -> frozenset[str]:
    return frozenset(name for name in OPS if has_trait(name, *traits))


PRODUCTS, SUMS, CENTRING = _find_ops(Trait.PRODUCT), _find_ops(Trait.SUM), _find_ops(Trait.CENTRING)
GATHERS, SCATTERS, RANKING = (
    _find_ops(Trait.GATHER),
    _find_ops(Trait.SCATTER),
    _find_ops(Trait.RANKING),
)
COMPARISONS, ROUNDINGS = _find_ops(Trait.COMPARISON), _find_ops(Trait.ROUNDING)
DIVISIONS, REARRANGEMENTS = _find_ops(Trait.DIVISION), _find_ops(Trait.REARRANGEMENT)
MOVES, SELECTIONS, MIXING = (
    _find_ops(Trait.MOVE),
    _find_ops(Trait.SELECTION),
    _find_ops(Trait.MIXING),
)
WITHOUT_POLES, CANCELLING = _find_ops(Trait.POLE_FREE), _find_ops(Trait.CANCELLING)


def is_user_op(op: str) -> bool:
    """Of a user's op nothing is known, even if it has taken the name of one of ours."""
    return op in OPS and not OPS[op].is_built_in


def mask_user_op(node: Node) -> Node:
    """The node as these tables may see it: a user's op has no name."""
    return dataclasses.replace(node, op="") if is_user_op(node.op) else node


def can_jump(op: str) -> bool:
    """`op` is from `mask_user_op`."""
    return has_trait(op, Trait.JUMPING) or not op
