"""Which ops do what to the errors of their operands, by their traits."""

import dataclasses

from opspec_lowering.graph import Node
from opspec_lowering.ops import OPS, Trait, has_trait


def _find(*traits: Trait) -> frozenset[str]:
    return frozenset(name for name in OPS if has_trait(name, *traits))


PRODUCTS, SUMS, CENTRING = _find(Trait.PRODUCT), _find(Trait.SUM), _find(Trait.CENTRING)
GATHERS, SCATTERS, RANKING = _find(Trait.GATHER), _find(Trait.SCATTER), _find(Trait.RANKING)
COMPARISONS, ROUNDINGS = _find(Trait.COMPARISON), _find(Trait.ROUNDING)
DIVISIONS, REARRANGEMENTS = _find(Trait.DIVISION), _find(Trait.REARRANGEMENT)
MOVES, SELECTIONS, MIXING = _find(Trait.MOVE), _find(Trait.SELECTION), _find(Trait.MIXING)
WITHOUT_POLES, CANCELLING = _find(Trait.POLE_FREE), _find(Trait.CANCELLING)


def is_users(op: str) -> bool:
    """Of a user's op nothing is known, even if it has taken the name of one of ours."""
    return op in OPS and not OPS[op].is_built_in


def by_kind(node: Node) -> Node:
    """The node as these tables may see it: a user's op has no name."""
    return dataclasses.replace(node, op="") if is_users(node.op) else node


def can_jump(op: str) -> bool:
    """`op` is from `by_kind`."""
    return has_trait(op, Trait.JUMPING) or not op
