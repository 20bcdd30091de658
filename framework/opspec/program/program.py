"""One case with nothing left open: its graph, its data and its pass rule."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from opspec.errors import SpecError
from opspec.program.data import Source
from opspec.program.held import Held
from opspec.program.liberties import STRICT, Liberties
from opspec.program.mlir import InnerValues, UsersMlir
from opspec.program.onnx import UsersOnnx
from opspec.program.tolerance import Tolerance
from opspec.result.outcome import GIVEN
from opspec_lowering.emit.emission import Assumption
from opspec_lowering.emit.linalg.module import lower
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.graph import Array, Graph, Location, Ref, Shape, TensorType
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.folding import fold_calls
from opspec_lowering.graph.weights import list_weights

Translate = Callable[[Sequence[Ref]], "Program"]


@dataclass(frozen=True)
class Program:
    graph: Graph
    sources: Mapping[str, Source]  # of each input and constant
    expect: Mapping[str, Source] = field(default_factory=dict)
    tolerance: Mapping[str, Tolerance] = field(default_factory=dict)
    seed: int = 0
    locations: Mapping[str, Location] = field(default_factory=dict)  # of each output
    allow: Liberties = STRICT
    data_set: str = GIVEN
    mlir_file: UsersMlir | None = None  # what the compiler gets in place of our lowering
    # If not, as in PyTorch and ONNX, a float that does not fit may become any integer.
    casts_saturate: bool = True
    # If the graph is what the MLIR means: gives that graph and its constants for other inputs.
    translate: Translate | None = None
    inner_values: InnerValues | None = None  # of that MLIR
    onnx_file: UsersOnnx | None = None  # the model that the graph is an import of

    @property
    def follows_mlir(self) -> bool:
        """Whether its MLIR says what is right, by the interpreter or by a graph made of it."""
        return bool(self.mlir_file and self.mlir_file.is_reference)

    @property
    def has_graph(self) -> bool:
        """If not, `graph` is only a signature, and the interpreter is the reference."""
        return not self.follows_mlir or self.translate is not None

    @cached_property
    def inputs(self) -> dict[str, Array]:
        drawn = self._arrays([ref for ref in self.graph.inputs if ref.name not in self._shared])
        drawn |= self._shared
        return {ref.name: drawn[ref.name] for ref in self.graph.inputs}

    @cached_property
    def _shared(self) -> dict[str, Array]:
        """The inputs that a further data set has in common with the given one."""
        return {}

    @cached_property
    def constants(self) -> dict[str, Array]:
        arrays = self._arrays(self.graph.constants)
        for ref in list_weights(self.graph):  # so that they are shared, and digested once
            arrays[ref.name].flags.writeable = False
        return arrays

    @cached_property
    def tested_assumptions(self) -> dict[Assumption, bool]:
        """Whether each holds with this data, as far as that has been asked."""
        return {}

    def with_data_set(
        self, name: str, sources: Mapping[str, Source], shapes: Mapping[str, Shape] | None = None
    ) -> "Program":
        """With these inputs replaced. It shares the other tensors, and `expect` no longer holds.

        With the outputs' `shapes`, the inputs may have other extents too.
        """
        fixed = self.onnx_file.fixed_inputs if self.onnx_file else ()
        sources = {**self.sources, **{key: x for key, x in sources.items() if key not in fixed}}
        graph = self.graph
        if shapes is not None:
            inputs = tuple(Ref(x.name, sources[x.name].type) for x in graph.inputs)
            if self.translate:
                resized = self.with_inputs({x.name: sources[x.name] for x in inputs})
                return dataclasses.replace(resized, expect={}, data_set=name)
            outputs = {
                key: Ref(y.name, TensorType(y.type.dtype, shapes[key]))
                for key, y in graph.outputs.items()
            }
            graph = dataclasses.replace(graph, inputs=inputs, outputs=outputs)
        other = dataclasses.replace(self, graph=graph, sources=sources, expect={}, data_set=name)
        kept = {key: x for key, x in self.inputs.items() if sources[key] is self.sources[key]}
        vars(other).update(_shared=kept, constants=self.constants)
        return other

    def with_outputs(self, graph: Graph) -> "Program":
        """With a graph that only has further outputs. It shares the data. Raises SpecError."""
        own = self.mlir_file
        if own and self.inner_values:
            added = [y.name for y in graph.outputs.values()][len(self.graph.outputs) :]
            own = self.inner_values.add_results(own, added)
        other = dataclasses.replace(self, graph=graph, mlir_file=own)
        vars(other).update(_shared=self.inputs, constants=self.constants)
        return other

    def extract(
        self, graph: Graph, held: Mapping[str, Array], tolerance: Mapping[str, Tolerance]
    ) -> "Program":
        """The program of a piece of the graph, which reads the `held` tensors beside this one's."""
        arrays = ChainMap(dict(held), self.inputs, self.constants)

        def find_source(x: Ref) -> Source:
            return Held("held", x.type, (held[x.name],)) if x.name in held else self.sources[x.name]

        piece = Program(
            graph,
            {x.name: find_source(x) for x in (*graph.inputs, *graph.constants)},
            tolerance=tolerance,
            seed=self.seed,
            allow=self.allow,
            data_set=self.data_set,
            casts_saturate=self.casts_saturate,
        )
        vars(piece).update(
            _shared={x.name: arrays[x.name] for x in graph.inputs},
            constants={x.name: arrays[x.name] for x in graph.constants},
        )
        return piece

    def with_inputs(self, sources: Mapping[str, Source]) -> "Program":
        """With the graph that its MLIR means for all of these inputs. Raises SpecError."""
        assert self.translate
        made = self.translate(tuple(Ref(name, each.type) for name, each in sources.items()))
        graph = dataclasses.replace(made.graph, in_place=self.graph.in_place)
        sources = {**made.sources, **sources}
        return dataclasses.replace(
            self, graph=graph, sources=sources, inner_values=made.inner_values
        )

    def fold_calls(self) -> "Program":
        """With each `grad` or recurrent layer as one node, as it was written. It cannot be run."""
        if not self.graph.calls:
            return self
        graph = fold_calls(self.graph, self.graph.calls)
        sources = {x.name: self.sources[x.name] for x in (*graph.inputs, *graph.constants)}
        return dataclasses.replace(self, graph=graph, sources=sources)

    def mlir(self, style: Style) -> str:
        if own := self.mlir_file:
            form = own.written_form if style.output_buffers and own.written_form else own
            text = form.text_with_locations if style.locations else form.text
            return text if style.output_buffers else own.inline_parameters(text)
        try:
            return lower(self.graph, self.constants, style)
        except RuleError as error:
            raise SpecError(self.graph.location, str(error)) from None

    def array(self, name: str, source: Source) -> Array:
        try:
            array = source.array(name, self.seed)
        except RuleError as error:  # a data file that changed since the spec was read
            raise SpecError(self.graph.location, str(error)) from None
        return array

    def _arrays(self, refs: Sequence[Ref]) -> dict[str, Array]:
        return {ref.name: self.array(ref.name, self.sources[ref.name]) for ref in refs}
