"""Which node makes each tensor of a graph, and which nodes read it."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from opspec.reference.kinds import mask_user_op
from opspec_lowering.graph import Node, Number, Ref


class Dataflow:
    """An index of a graph's edges. A user's op has no name in it."""

    def __init__(self, nodes: Iterable[Node], outputs: Collection[str] = ()) -> None:
        self.outputs = outputs
        self._producers: dict[str, Node] = {}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in map(mask_user_op, nodes):
            self._producers.update(dict.fromkeys((y.name for y in node.results), node))
            for name in {x.name for x in node.operands if isinstance(x, Ref)}:
                self._readers[name].append(node)

    def get_producer(self, x: Ref | Number) -> Node | None:
        return self._producers.get(x.name) if isinstance(x, Ref) else None

    def get_readers(self, x: Ref) -> list[Node]:
        return self._readers[x.name]

    def find_source(self, x: Ref | Number, through: Collection[str] = ()) -> Node | None:
        """Finds the node that computes x, before any casts and any of the ops in `through`."""
        node = self.get_producer(x)
        while node and (node.op == "convert" or node.op in through):
            tensors = [each for each in node.operands if isinstance(each, Ref)]
            if len(tensors) != 1:
                break
            node = self.get_producer(tensors[0])
        return node

    def find_use(self, x: Ref, ops: Collection[str], through: Collection[str] = ()) -> Node | None:
        """Finds a node of the forward pass that applies one of `ops` to x.

        Casts may come between, and so may the ops in `through`.
        """
        pending, seen = [x], {x.name}
        while pending:
            for node in self.get_readers(pending.pop()):
                if node.step:
                    continue
                if node.op in ops:
                    return node
                if (node.op == "convert" or node.op in through) and node.results[
                    0
                ].name not in seen:
                    pending.append(node.results[0])
                    seen.add(node.results[0].name)
        return None
