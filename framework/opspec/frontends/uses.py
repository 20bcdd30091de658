"""What the graph does with an input, which says what other values it may be given."""

from collections.abc import Collection, Iterable, Iterator

from opspec_lowering.graph import Node, Ref
from opspec_lowering.ops import Trait, has_trait

_ROOTS = ("sqrt", "rsqrt", "log", "log2", "log10")


class Uses:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._readers: dict[str, list[tuple[Node, str]]] = {}  # each with its parameter
        for node in nodes:
            for parameter, argument in node.arguments.items():
                for item in argument if isinstance(argument, tuple) else (argument,):
                    if isinstance(item, Ref):
                        self._readers.setdefault(item.name, []).append((node, parameter))

    def is_only_an_index(self, x: Ref, through: Collection[str] = ("where",)) -> bool:
        """Whether its values, in any order and with any repeats, would be as valid as they are."""
        if not x.type.dtype.is_integer:
            return False
        is_read = False
        for node, parameter in self._list_readers(x, through):
            # Which of two writes to one place stays is up to the kernel.
            overwrites = has_trait(node.op, Trait.SCATTER) and node.arguments["reduction"] == "none"
            if parameter in ("indices", "labels") and not overwrites:
                is_read = True
            elif parameter == "indices" or not has_trait(node.op, Trait.COMPARISON):
                return False
        return is_read

    def is_under_a_root(self, x: Ref) -> bool:
        """Whether a negative element of it could give NaN, as one of a running variance does."""
        return any(
            parameter == "variance" or node.op in _ROOTS
            for node, parameter in self._list_readers(x, ["add"])
        )

    def _list_readers(self, x: Ref, through: Collection[str]) -> Iterator[tuple[Node, str]]:
        """Each node, and its parameter, that reads x or a tensor to which its elements moved."""
        reached, pending = {x.name}, [x.name]
        while pending:
            for node, parameter in self._readers.get(pending.pop(), ()):
                moves = has_trait(node.op, Trait.REARRANGEMENT, Trait.GATHER)
                if (moves or node.op in ("convert", *through)) and parameter != "indices":
                    pending += (y.name for y in node.results if y.name not in reached)
                    reached.update(y.name for y in node.results)
                else:
                    yield node, parameter
