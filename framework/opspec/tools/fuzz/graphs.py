"""Grows a graph one node at a time, and keeps a node only if its result is worth testing."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np

from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.program.tracing import GraphOps
from opspec.reference.evaluation import evaluate
from opspec.tools.fuzz.drawing import Draw, draw_arguments
from opspec.tools.fuzz.recipes import RECIPES
from opspec.tools.fuzz.subgraphs import SUBGRAPHS
from opspec.tools.reduce.editing import list_reads, rebuild_program
from opspec_lowering.graph import Array, Graph, Location, Node, Ref, TensorType, with_operands
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.extents import Dynamic
from opspec_lowering.graph.pruning import find_read_names
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import BUILT_IN, Op
from opspec_lowering.ops.tensor import as_tuple

_HERE = Location("spec.yaml")
_MOST_ELEMENTS = 40_000
_MOST_RANK = 6
_ATTEMPTS_ON_A_NEW_INPUT = 200
_ATTEMPTS_ON_A_RESULT = 20
# Half of the nodes are drawn from these, where compilers go wrong most: what they fold into a
# neighbour, tile and change the type of. The other half are drawn from all ops.
_FAVOURITES = (
    *["getitem"] * 4,
    *["transpose", "reshape", "convert", "add", "matmul", "conv"] * 2,
    *["flip", "broadcast", "concat", "pad", "multiply", "reduce_sum", "reduce_max"],
)


class GraphGenerator:
    """A graph depends only on the seed, its number, the registry and the ops and dtypes given."""

    def __init__(self, seed: int, ops: Sequence[str] = (), dtypes: Sequence[DType] = ()) -> None:
        self._seed = seed
        self._dtypes = dtypes
        self._ops = sorted(ops or OPS)
        Random(seed).shuffle(self._ops)
        self._favourites = [name for name in _FAVOURITES if name in self._ops] or self._ops
        self._family_sizes = Counter(OPS[name].family for name in self._ops)
        self.built: Counter[str] = Counter()

    def generate(self, number: int) -> Program | None:
        """If an op raises while it is tried, the program ends in that node and will raise too."""
        random = Random(f"{self._seed} {number}")
        draft = GraphDraft(random, self._dtypes)
        wanted = random.choice((1, 2, 2, 3, 3, 4, 4, 5, 6, 8))
        # Every other graph starts with the next op in turn, so that each is sure to be tried.
        name = self._ops[number // 2 % len(self._ops)] if number % 2 else self._choose_op(random)
        for _ in range(4 * wanted):
            try:
                attempts = _ATTEMPTS_ON_A_RESULT if draft.nodes else _ATTEMPTS_ON_A_NEW_INPUT
                self.built[name] += draft.grow(OPS[name], attempts)
            except _OpCrashed as crash:
                return crash.program
            if len(draft.nodes) >= wanted:
                break
            name = self._choose_op(random)
        return draft.finish()

    def list_never_built(self) -> list[str]:
        """The ops that are in no graph so far, and that new inputs do not suit either."""

        def can_be_built(name: str) -> bool:
            try:
                return GraphDraft(Random(name), self._dtypes).grow(OPS[name], 2000)
            except _OpCrashed:
                return False

        return sorted(name for name in self._ops if not self.built[name] and not can_be_built(name))

    def _choose_op(self, random: Random) -> str:
        if random.random() < 0.5:
            return random.choice(self._favourites)
        weights = [self._family_sizes[OPS[name].family] ** -0.6 for name in self._ops]
        return random.choices(self._ops, weights)[0]


class _OpCrashed(Exception):
    """An op's shape rule or reference raised, as it will again when this program is run."""

    def __init__(self, program: Program) -> None:
        self.program = program


class GraphDraft:
    """A graph that is being grown, with the value of each of its tensors."""

    def __init__(self, random: Random, dtypes: Sequence[DType]) -> None:
        self.nodes: list[Node] = []
        self._calls: list[Node] = []
        self._random = random
        self._dtypes = dtypes
        self._seed = random.randrange(1000)
        self._sources: dict[str, Source] = {}
        self._pool: list[Ref] = []
        self._values: dict[str, Array] = {}

    def grow(self, op: Op, attempts: int) -> bool:
        """Tries to add a call of the op, mostly on the last result. Raises _OpCrashed."""
        x = None
        if op is BUILT_IN["grad"] and not self.nodes:
            differentiable = sorted(name for name, each in OPS.items() if each.is_differentiable)
            for name in self._random.sample(differentiable, self._random.choice((1, 2, 3))):
                self.grow(OPS[name], attempts // 4)
        if self.nodes and self._random.random() < 0.95:
            chains = self._random.random() < 0.8
            x = self._random.choice(self.nodes[-1].results if chains else self._pool)
        for _ in range(attempts):
            draw = Draw(self._random, self._dtypes, self._pool, x)
            try:
                if self._add_call(op, draw):
                    return True
            except RuleError:
                continue
        return False

    def _add_call(self, op: Op, draw: Draw) -> bool:
        """Raises RuleError."""
        if op.is_built_in and op.name in SUBGRAPHS:
            return self._add_nodes(draw, partial(SUBGRAPHS[op.name], draw))
        fixed = RECIPES[op.name](draw) if op.is_built_in and op.name in RECIPES else {}
        arguments = draw_arguments(op, draw, fixed)
        if op.is_expanded:
            return self._add_nodes(
                draw, lambda ops: ops.call(op.name, **with_operands(arguments, ops.tensor))
            )
        return self._add_node(op, arguments, draw)

    def _add_nodes(self, draw: Draw, trace: Callable[[GraphOps], Any]) -> bool:
        builder = GraphBuilder()
        builder.nodes += self.nodes
        builder.path.append(f"t{len(self.nodes) + 1}")
        made = as_tuple(trace(GraphOps(builder, _HERE)))
        nodes = builder.nodes[len(self.nodes) :]
        tensors = (x for node, _ in runs(nodes) for x in (*node.operands, *node.results))
        if not nodes or any(x.type.size > 4 * _MOST_ELEMENTS for x in tensors):
            return False
        is_kept = self._keep_nodes(nodes, [y.value for y in made], draw.sources | builder.sources)
        self._calls += builder.calls if is_kept else []
        return is_kept

    def _add_node(self, op: Op, arguments: dict[str, Any], draw: Draw) -> bool:
        name = f"t{len(self.nodes) + 1}"
        node = Node(op.name, arguments, (Ref(name, draw.x.type),), _HERE)
        if any(ref.type.size > _MOST_ELEMENTS for ref in list_reads(node)):
            return False
        builder = GraphBuilder()
        try:
            builder.add(op, arguments, _HERE)
        except RuleError:
            raise
        except Exception:
            inputs = {ref.name: Source("default", ref.type) for ref in list_reads(node)}
            raise _OpCrashed(self._make_program([node], inputs)) from None
        types = [ref.type for ref in builder.nodes[-1].results]
        if any(t.size > _MOST_ELEMENTS or t.rank > _MOST_RANK for t in types):
            return False
        names = [f"{name}_{n}" for n in range(len(types))] if len(types) > 1 else [name]
        builder.rename_last(names)
        return self._keep_nodes(builder.nodes, builder.nodes[-1].results, draw.sources)

    def _keep_nodes(
        self, nodes: list[Node], results: Sequence[Ref], sources: dict[str, Source]
    ) -> bool:
        """Keeps the nodes if their results are worth testing."""
        data = {name: source.array(name, self._seed) for name, source in sources.items()}
        every = {ref.name: ref for node in nodes for ref in node.results}
        try:
            graph = Graph((), (), tuple(nodes), every, _HERE)
            made = evaluate(graph, self._values | data, {}).outputs
        except Exception:
            raise _OpCrashed(
                self._make_program([*self.nodes, *nodes], self._sources | sources)
            ) from None
        values = {name: nearest(y.bounded.value, y.bounded.dtype) for name, y in made.items()}
        if not all(
            y.name in made and self._is_worth_testing(made[y.name].bounded.value, y.type)
            for y in results
        ):
            return False
        self.nodes += nodes
        self._sources |= sources
        self._pool += [*(Ref(name, each.type) for name, each in sources.items()), *results]
        self._values |= data | values
        return True

    def _is_worth_testing(self, value: Array, type_: TensorType) -> bool:
        """Devices differ on NaN and Inf, and one value everywhere hides a wrong index."""
        if type_.dtype.is_float and not (np.abs(value) <= min(type_.dtype.highest, 1e15)).all():
            return False
        is_flat = value.size == 0 or (value.size > 1 and value.min() == value.max())
        return not is_flat or self._random.random() < 0.03

    def _make_program(self, nodes: Sequence[Node], sources: dict[str, Source]) -> Program:
        inputs = tuple(Ref(name, source.type) for name, source in sources.items())
        outputs = {ref.name: ref for ref in nodes[-1].results}
        graph = Graph(inputs, (), tuple(nodes), outputs, _HERE, calls=tuple(self._calls))
        return Program(graph, sources, seed=self._seed)

    def finish(self) -> Program | None:
        """Chooses the outputs, the constants and the dynamic extents."""
        if not self.nodes:
            return None
        random, program = self._random, self._make_program(self.nodes, self._sources)
        read = find_read_names(self.nodes)
        results = (ref.name for node in self.nodes for ref in node.results)
        outputs = {name: name for name in results if name not in read or random.random() < 0.1}
        constants = [name for name in list(self._sources)[1:] if random.random() < 0.15]
        static = rebuild_program(program, outputs=outputs, constants=constants)
        if not static or random.random() > 0.1:
            return static
        dynamic = {}
        for ref in static.graph.inputs:
            shape = tuple(
                Dynamic(n) if n > 1 and random.random() < 0.5 else n for n in ref.type.shape
            )
            dynamic[ref.name] = dataclasses.replace(
                self._sources[ref.name], type=TensorType(ref.type.dtype, shape)
            )
        return rebuild_program(static, sources=dynamic) or static
