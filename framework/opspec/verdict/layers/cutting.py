"""Cuts a graph into layers, at the tensors that a compiler stores anyway.

A layer is at most one product, with the elementwise ops and the moves around it. So a kernel that
fuses an activation into a product is judged as it is, and so is a norm that is written out.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from opspec.reference.kinds import count_products, is_product, is_user_op
from opspec_lowering.graph import Graph, Location, Node, Ref
from opspec_lowering.graph.folding import fold_calls
from opspec_lowering.graph.pruning import prune
from opspec_lowering.graph.subgraphs import bodies
from opspec_lowering.ops import Trait, has_trait

_LONGEST = 32  # nodes, in a piece that has no product or reduction to cut it at
# A tensor that is this large, and this many times what it is made of, is never stored: the scores
# of a long attention.
_LARGE, _MOST_GROWTH = 1 << 22, 4


@dataclass(frozen=True)
class Layer:
    name: str  # the user's own, for its main op
    location: Location
    ops: tuple[str, ...]
    graph: Graph  # it reads cuts as inputs, and gives some of the outputs of `Layering.graph`


@dataclass(frozen=True)
class Layering:
    graph: Graph  # the whole graph, with its cuts as further outputs
    cuts: dict[str, str]  # by a cut's name, that of the output which holds it
    layers: tuple[Layer, ...]
    depth: int  # the most layers on one way from an input to an output


def cut_graph(graph: Graph, may_cut: Callable[[Ref], bool], ends: Collection[str]) -> Layering:
    """`ends` are the outputs to find layers for."""
    nodes = prune(graph.nodes, (graph.outputs[name].name for name in ends))
    cutter = _Cutter(graph, nodes, may_cut)
    keys = {y.name: key for key, y in graph.outputs.items()}
    outputs = dict(graph.outputs)
    for name, cut in cutter.cuts.items():
        if name not in keys:
            keys[name] = name + "_" * (name in outputs)
            outputs[keys[name]] = cut
    cuts = {name: keys[name] for name in cutter.cuts}
    judged = {key: y for key, y in outputs.items() if key in ends or y.name in cuts}
    layers = tuple(_LayerMaker(graph, nodes, cuts).make_layers(judged))
    return Layering(replace(graph, outputs=outputs), cuts, layers, _measure_depth(layers))


def find_uncut_loop(graph: Graph) -> Node | None:
    """A loop or a branch that holds several products. No value inside it can be an output."""
    written = fold_calls(graph, graph.calls) if graph.calls else graph  # an LSTM is one op
    return next((node for node in written.nodes if count_products([node]) > 1), None)


class _Cutter:
    """Goes through the nodes in order, and chooses the cuts before each."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], may_cut: Callable[[Ref], bool]) -> None:
        self.cuts: dict[str, Ref] = {}
        self._may_cut = may_cut
        self._readers = Counter(x.name for node in nodes for x in _list_reads(node))
        self._inputs = {x.name for x in graph.inputs}
        # What only constants go into is never cut: it may be as large as a weight.
        self._producers: dict[str, Node] = {}
        self._places: dict[int, int] = {}
        for node in nodes:
            if operands := self._list_varying(node):
                self._cut_before(node, operands)
                self._producers.update((y.name, node) for y in node.results)
                self._places[id(node)] = len(self._places)
        self._cut_shared(nodes, {y.name for y in graph.outputs.values()})

    def _cut_before(self, node: Node, operands: Sequence[Ref]) -> None:
        if has_trait(node.op, Trait.REDUCTION) and not is_user_op(node.op):
            # It may be a step of a norm or a softmax, which stays in one piece.
            for x in operands:
                self._cut(self._find_stream(x), _has_product)
        elif _is_anchor(node):
            for x in operands:
                self._cut(x, _has_anchor)
        elif len(operands) > 1:
            last = max(map(self._find_product, operands))
            for x in (each for each in operands if self._find_product(each) < last):
                self._cut(x, _has_product)
        for x in operands:
            self._cut(x, lambda piece: sum(not _is_free(each) for each in piece) >= _LONGEST)

    def _cut_shared(self, nodes: Sequence[Node], outputs: Collection[str]) -> None:
        """Cuts a result that goes into several layers, each of which would compute it again."""
        ends = defaultdict[str, set[int]](set)  # two at most, of the layers that read each tensor
        for node in reversed(nodes):
            reached = set[int]()
            for y in node.results:
                ends[y.name] |= {id(node)} if y.name in outputs else set()
                if len(ends[y.name]) > 1:
                    self._cut(y, _has_anchor)
                reached |= {id(node)} if y.name in self.cuts else ends[y.name]
            for x in _list_reads(node):
                ends[x.name] = set(sorted(ends[x.name] | reached)[:2])

    def _cut(self, start: Ref, is_due: Callable[[Collection[Node]], bool]) -> None:
        """Cuts at the nearest tensors from `start` back that a kernel would store."""
        pending: dict[Ref, Ref | None] = {start: None}  # each with a moved copy that may be cut
        while pending:
            x, moved = pending.popitem()
            if not is_due(piece := self._find_piece(x)):
                continue
            node, cut = self._producers[x.name], x if self._may_cut(x) else moved
            if _is_free(node):
                pending |= dict.fromkeys(self._list_varying(node), cut)
            elif cut and not self._is_transient(x, piece):
                self.cuts[cut.name] = cut
            elif not _is_anchor(node):
                pending |= dict.fromkeys(self._list_varying(node))

    def _find_product(self, x: Ref) -> int:
        """The place of the last product that goes into x with no cut between, or else -1."""
        places = (self._places[id(node)] for node in self._find_piece(x) if _is_product(node))
        return max(places, default=-1)

    def _find_stream(self, x: Ref) -> Ref:
        """The tensor of which x is a function that only a reduction reads, such as its square."""
        node = self._producers.get(x.name)
        if not node or _is_anchor(node) or self._readers[x.name] > 1:
            return x
        first, *others = self._list_varying(node)
        return first if not others and self._readers[first.name] > 1 else x

    def _is_transient(self, x: Ref, piece: Collection[Node]) -> bool:
        inner = {y.name for node in piece for y in node.results}
        read = (each for node in piece for each in self._list_varying(node))
        largest = max(each.type.size for each in read if each.name not in inner)
        return x.type.size > max(_LARGE, _MOST_GROWTH * largest)

    def _find_piece(self, x: Ref) -> Collection[Node]:
        """The nodes that compute x from cuts and inputs."""
        piece, pending = dict[int, Node](), [x]
        while pending:
            name = pending.pop().name
            node = None if name in self.cuts else self._producers.get(name)
            if node and id(node) not in piece:
                piece[id(node)] = node
                pending += _list_reads(node)
        return piece.values()

    def _list_varying(self, node: Node) -> list[Ref]:
        reads = _list_reads(node)
        return [x for x in reads if x.name in self._producers or x.name in self._inputs]


class _LayerMaker:
    def __init__(self, graph: Graph, nodes: Sequence[Node], cuts: Collection[str]) -> None:
        self._nodes, self._cuts = nodes, cuts
        self._places = {y.name: at for at, node in enumerate(nodes) for y in node.results}
        self._constants = {x.name for x in graph.constants}

    def make_layers(self, outputs: dict[str, Ref]) -> Iterable[Layer]:
        """A layer ends at a node, and gives those of its results that are among the outputs."""
        ends = defaultdict[int, dict[str, Ref]](dict)
        for key, y in outputs.items():
            if y.name in self._places:
                ends[self._places[y.name]][key] = y
        return (self._make_layer(ends[at]) for at in sorted(ends))

    def _collect(self, results: Iterable[Ref]) -> list[Node]:
        places, pending = set[int](), [self._places[y.name] for y in results]
        while pending:
            if (at := pending.pop()) not in places:
                places.add(at)
                names = (x.name for x in _list_reads(self._nodes[at]))
                inner = (name for name in names if name not in self._cuts)
                pending += [self._places[name] for name in inner if name in self._places]
        return [self._nodes[at] for at in sorted(places)]

    def _make_layer(self, outputs: dict[str, Ref]) -> Layer:
        nodes = self._collect(outputs.values())
        made = {y.name for node in nodes for y in node.results}
        read = {x.name: x for node in nodes for x in _list_reads(node) if x.name not in made}
        inputs = tuple(x for name, x in read.items() if name not in self._constants)
        constants = tuple(x for name, x in read.items() if name in self._constants)
        varying, own = {x.name for x in inputs}, []
        for node in nodes:
            if not varying.isdisjoint(x.name for x in _list_reads(node)):
                varying.update(y.name for y in node.results)
                own.append(node)
        main = max(reversed(own or nodes), key=lambda node: (_is_product(node), _is_anchor(node)))
        graph = Graph(inputs, constants, tuple(nodes), outputs, main.location)
        ops = tuple(dict.fromkeys(node.op for node in own if not _is_free(node))) or (main.op,)
        line = f"line {main.location.line} of {PurePath(main.location.file).name}"
        name = main.scope or main.results[0].name.partition("__")[0] or line
        return Layer(name + " (backward)" * _is_backward(main), main.location, ops, graph)


def _measure_depth(layers: Sequence[Layer]) -> int:
    depths: dict[str, int] = {}
    for layer in layers:
        depth = 1 + max((depths.get(x.name, 0) for x in layer.graph.inputs), default=0)
        depths.update((y.name, depth) for y in layer.graph.outputs.values())
    return max(depths.values(), default=0)


def _list_reads(node: Node) -> list[Ref]:
    return list({x.name: x for x in node.operands if isinstance(x, Ref)}.values())


def _is_backward(node: Node) -> bool:
    return bool(node.step) and node.op != "convert"


def _is_product(node: Node) -> bool:
    """Or something else that is a kernel by itself."""
    is_opaque = is_user_op(node.op) or bool(bodies(node))
    return is_opaque or is_product(node)


def _is_anchor(node: Node) -> bool:
    """Whether each element of its result comes from many."""
    mixes = has_trait(node.op, Trait.MIXING, Trait.REDUCTION, Trait.ALONG_AXIS, Trait.EXTREME)
    return _is_product(node) or (mixes and not has_trait(node.op, Trait.MOVE))


def _has_product(piece: Iterable[Node]) -> bool:
    return any(map(_is_product, piece))


def _has_anchor(piece: Iterable[Node]) -> bool:
    return any(map(_is_anchor, piece))


def _is_free(node: Node) -> bool:
    """Whether a kernel does it as it loads an operand: it only moves or widens elements."""
    if _is_product(node):
        return False
    if node.op == "convert":
        return node.results[0].type.dtype.bits > next(node.operands).type.dtype.bits
    return has_trait(node.op, Trait.MOVE) or node.op == "dequantize_linear"
