"""What the graph does with an input, which says what other values it may be given."""

from collections.abc import Collection, Iterator, Sequence

from opspec_lowering.graph import Node, Ref
from opspec_lowering.ops import Trait, has_trait

_ROOTS = ("sqrt", "rsqrt", "log", "log2", "log10")


def is_only_an_index(nodes: Sequence[Node], x: Ref, through: Collection[str] = ("where",)) -> bool:
    """Whether its values, in any order and with any repeats, would be as valid as they are."""
    if not x.type.dtype.is_integer:
        return False
    is_read = False
    for node, parameter in _list_readers(nodes, x, through):
        # Which of two writes to one place stays is up to the kernel.
        overwrites = has_trait(node.op, Trait.SCATTER) and node.arguments["reduction"] == "none"
        if parameter in ("indices", "labels") and not overwrites:
            is_read = True
        elif parameter == "indices" or not has_trait(node.op, Trait.COMPARISON):
            return False
    return is_read


def is_under_a_root(nodes: Sequence[Node], x: Ref) -> bool:
    """Whether a negative element of it could give NaN, as one of a running variance does."""
    return any(
        parameter == "variance" or node.op in _ROOTS
        for node, parameter in _list_readers(nodes, x, ["add"])
    )


def _list_readers(
    nodes: Sequence[Node], x: Ref, through: Collection[str]
) -> Iterator[tuple[Node, str]]:
    """Each node, and its parameter, that reads x or a tensor to which x's elements were moved."""
    reached = {x.name}
    for node in nodes:
        for parameter, argument in node.arguments.items():
            items = argument if isinstance(argument, tuple) else (argument,)
            if any(isinstance(item, Ref) and item.name in reached for item in items):
                moves = has_trait(node.op, Trait.REARRANGEMENT, Trait.GATHER)
                if (moves or node.op in ("convert", *through)) and parameter != "indices":
                    reached.update(y.name for y in node.results)
                else:
                    yield node, parameter
