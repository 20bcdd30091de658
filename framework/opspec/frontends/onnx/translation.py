"""The graph that a model becomes, and what is known of its tensors beyond their types."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opspec.language.names import UniqueNames, make_dotted_name, make_identifier
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec.program.tracing import GraphOps
from opspec_lowering.emit.emission import Assumption
from opspec_lowering.graph import Array, Graph, Location, Node, Ref, with_operands
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.pruning import find_read_names, prune
from opspec_lowering.graph.subgraphs import bodies
from opspec_lowering.ops import OPS
from opspec_lowering.ops.tensor import Tensor, map_tensors

# What ONNX's expansion of a function puts before each name, and PyTorch's exporter after.
_FILLER = re.compile(r"^\w+_function_(?=\w)|_output_0$")


@dataclass(frozen=True)
class Foldable:
    """How to get a tensor's elements while translating, should an op need them as a shape."""

    compute: Callable[[], Array]
    inputs: frozenset[str] = frozenset()  # the stored inputs that they come from


def respell_name(name: str) -> str:
    """One of ours for one of ONNX's: `layers_3.mlp.Add` for `/layers.3/mlp/Add_output_0`."""
    name = _FILLER.sub("", name)
    is_path = name.startswith("/")
    return make_dotted_name(name[1:].replace("/", ".")) if is_path else make_identifier(name)


class Translation:
    """One graph in the making. Its methods raise RuleError."""

    def __init__(
        self,
        location: Location,
        random_weights: bool = False,
        unrolls_loops: bool = False,
        is_for_printing: bool = False,
        keeps_model: bool = False,
    ) -> None:
        self.builder = GraphBuilder()
        self.ops = GraphOps(self.builder, location)
        self.random_weights = random_weights
        self.unrolls_loops = unrolls_loops  # or else a Loop becomes a `scan`
        self.keeps_model = keeps_model  # whether a compiler will get the model, and not the graph
        self.has_loops = False  # that could have been unrolled
        self.folded_inputs: set[str] = set()  # the stored inputs that became shapes
        self.unique_names = UniqueNames()
        self.final_names: dict[str, str] = {}  # after `finish`, by the builder's names
        self._assumptions: list[tuple[Assumption, str]] = []
        self._location = location
        self._is_for_printing = is_for_printing
        # Each of these is keyed by the builder's name for a tensor.
        self._foldables: dict[str, Foldable] = {}
        self._names: dict[str, str] = {}  # the model's own
        self._labels: dict[str, str] = {}  # for a step inside one node's translation
        self._origins: dict[str, set[str]] = {}  # the tensors whose elements it only moves
        self._ranges: dict[str, tuple[int, int]] = {}  # of generated indices, masks and lengths
        self._weights: dict[str, Tensor] = {}  # the generated input that replaces a constant

    def add_input(self, name: str, source: Source) -> Tensor:
        """The name is final, and comes from `unique_names`."""
        return self.ops.tensor(self.builder.input(name, source))

    def add_constant(self, data: Array | Source) -> Tensor:
        source = data if isinstance(data, Source) else hold_array(data)
        x = self.ops.tensor(self.builder.constant(self.builder.fresh(), source))
        self.set_foldable(x, Foldable(lambda: source.array("", 0)))
        return x

    def call_expanded_op(self, name: str, given: Mapping[str, Any]) -> list[Tensor]:
        """For an op such as `lstm`, which a graph holds only as other ops. In a program that is
        for printing it stays one node, which reading the spec will expand."""
        if not self._is_for_printing:
            return list(self.ops.call(name, **given))
        builder, at = self.builder, self._location
        with builder.apart():
            results = tuple(Ref(builder.fresh(), y.type) for y in self.ops.call(name, **given))
        refs = map_tensors({k: v for k, v in given.items() if v is not None}, lambda x: x.value)
        arguments = builder.complete(OPS[name], refs, at)
        builder.nodes.append(Node(name, arguments, results, at, scope=builder.scope))
        return list(map(self.ops.tensor, results))

    def replace_weight(self, weight: Tensor, source: Source | None) -> Tensor:
        """An input, and no constant, so that the module stays small. The first source counts."""
        key = weight.value.name
        if source and key not in self._weights:
            self._weights[key] = self.add_input(self.builder.fresh(), source)
            self.set_name(self._weights[key], self.find_name(weight))
        return self._weights.get(key, weight)

    def set_name(self, x: Tensor, name: str, overwrite: bool = False) -> None:
        """An op that passes its operand on gives it a second name, and the first one counts."""
        if overwrite or x.value.name not in self._names:
            self._names[x.value.name] = name

    def set_label(self, x: Tensor, label: str) -> None:
        """A name for a tensor, should the model give it none."""
        self._labels.setdefault(x.value.name, label)

    def find_name(self, x: Tensor) -> str:
        key: str = x.value.name
        return self._names.get(key) or self._labels.get(key, key)

    def set_foldable(self, x: Tensor, foldable: Foldable) -> None:
        self._foldables[x.value.name] = foldable

    def find_foldable(self, x: Tensor) -> Foldable | None:
        return self._foldables.get(x.value.name)

    def is_constant(self, x: Tensor) -> bool:
        """Whether it comes from constants and shapes alone."""
        foldable = self.find_foldable(x)
        return foldable is not None and not foldable.inputs

    def fold(self, x: Tensor, role: str) -> Array:
        """The elements of an operand that our op takes as an attribute."""
        foldable = self.find_foldable(x)
        if foldable is None:
            name = self.find_name(x)
            is_input = self.keeps_model and x.value.name in self.builder.sources
            hint = "; give it `values(...)` in a spec with `onnx:`" if is_input else ""
            raise RuleError(
                f"its {role} must be known at import, but '{name}' depends on data{hint}"
            )
        self.folded_inputs |= foldable.inputs
        return foldable.compute()

    def note_move(self, result: Tensor, operands: Sequence[Tensor]) -> None:
        """Notes that the result holds only elements of these operands."""
        self._origins[result.value.name] = set().union(*map(self._find_origins, operands))

    def limit_indices(self, indices: Tensor, extent: int) -> None:
        """Keeps the generated inputs that these indices come from below the extent."""
        if extent:
            self.limit_range(indices, 0, extent - 1)

    def limit_range(self, x: Tensor, low: int, high: int) -> bool:
        """Keeps the generated integers that x is taken from in a range. False if there are none."""
        sources = {name: self.builder.sources.get(name) for name in self._find_origins(x)}
        is_limited = False
        for name, source in sources.items():
            if source and source.generator == "default" and source.type.dtype.is_integer:
                least, most = self._ranges.get(name, (low, source.type.dtype.highest))
                self._ranges[name] = max(int(low), int(least)), min(int(high), int(most))
                is_limited = True
        return is_limited

    def fill_with_zeros(self, x: Tensor) -> None:
        """If it is a generated input, of any dtype."""
        if (source := self.builder.sources.get(x.value.name)) and source.generator == "default":
            self._ranges[x.value.name] = 0, 0

    def fill_masks(self, x: Tensor) -> None:
        """Makes the generated masks that x is computed from all ones."""
        read = find_read_names(prune(self.builder.nodes, {x.value.name}))
        self._ranges |= {name: (1, 1) for name in read if self._ranges.get(name) == (0, 1)}

    def note_assumption(self, why: str, test: Callable[..., Any], arguments: Sequence[Any]) -> None:
        """`why` says what happens where the test fails. Among the arguments are tensors."""
        refs = tuple(x.value if isinstance(x, Tensor) else x for x in arguments)
        self._assumptions.append((Assumption(test, refs), why))

    def list_assumptions(self) -> dict[Assumption, str]:
        """After `finish`: those on the tensors that the graph has kept."""
        final = self.final_names

        def rename(x: Any) -> Any:
            return Ref(final[x.name], x.type) if isinstance(x, Ref) else x

        kept = (pair for pair in self._assumptions if pair[0].names <= final.keys())
        return {Assumption(a.test, tuple(map(rename, a.arguments))): why for a, why in kept}

    def finish(self, outputs: Mapping[str, Tensor]) -> Program:
        """Drops all that the outputs do not need, such as what was folded, and names the rest."""
        graph = self.builder.graph({name: y.value for name, y in outputs.items()}, self._location)
        needed = {y.name for y in graph.outputs.values()}
        nodes = prune(graph.nodes, needed)
        needed |= find_read_names(nodes) | {x.name for x in graph.inputs if self.keeps_model}
        # An input with a dynamic extent may be read for its shape alone.
        inputs = [x for x in graph.inputs if x.name in needed or any(map(is_dynamic, x.type.shape))]
        constants = [x for x in graph.constants if x.name in needed]
        graph = Graph((*inputs,), (*constants,), (*nodes,), graph.outputs, self._location)
        final = self.final_names
        final |= {x.name: x.name for x in inputs if x.name in self.unique_names.taken}
        for name, y in graph.outputs.items():
            if y.name not in self.builder.sources:
                final.setdefault(y.name, name)

        def choose_name(key: str) -> str:
            if key not in final:
                wanted = self._names.get(key) or self._labels.get(key)
                final[key] = self.unique_names.claim(respell_name(wanted)) if wanted else key
            return final[key]

        graph = _rename_tensors(graph, choose_name)
        sources = dict(self.builder.sources)
        for key, ends in self._ranges.items():
            sources[key] = Source("integers", sources[key].type, ends)
        return Program(graph, {final[x.name]: sources[x.name] for x in (*inputs, *constants)})

    def _find_origins(self, x: Tensor) -> set[str]:
        return self._origins.get(x.value.name, {x.value.name})


def _rename_tensors(graph: Graph, choose_name: Callable[[str], str]) -> Graph:
    def rename(x: Any) -> Any:
        return Ref(choose_name(x.name), x.type) if isinstance(x, Ref) else x

    inputs, constants = tuple(map(rename, graph.inputs)), tuple(map(rename, graph.constants))
    nodes = []
    for node in graph.nodes:
        arguments = with_operands(node.arguments, rename)
        arguments |= {key: _rename_tensors(body, choose_name) for key, body in bodies(node).items()}
        results = tuple(map(rename, node.results))
        nodes.append(dataclasses.replace(node, arguments=arguments, results=results))
    outputs = {name: rename(y) for name, y in graph.outputs.items()}
    return Graph(inputs, constants, tuple(nodes), outputs, graph.location)
