"""Makes a program of a model and of what is known of its inputs."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx

from opspec.frontends.onnx import files
from opspec.frontends.onnx.inputs import imitate_tokenizer, read_extents
from opspec.frontends.onnx.translation import Foldable, Translation, respell_name
from opspec.frontends.onnx.walking import Walker
from opspec.language.names import UniqueNames
from opspec.program.data import Source
from opspec.program.onnx import UsersOnnx, list_free_inputs
from opspec.program.program import Program
from opspec_lowering.graph import Array, Location, TensorType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops.tensor import Tensor

# The most elements of a given input that may stand for a shape: pads of the highest rank.
_MOST_FOLDED = 32


@dataclass(frozen=True)
class TranslatedModel:
    """A program, with what only the model can tell of it."""

    program: Program
    outputs: Mapping[str, str]  # by the model's name for each, the program's
    variables: Mapping[str, int]  # the case's, under names that no tensor has
    swept_axes: Mapping[str, Mapping[int, str]]  # by input and axis, the variable of that extent
    folded_inputs: Sequence[str]  # the given inputs that became attributes


@dataclass(frozen=True)
class Importer:
    """Its methods raise RuleError, whose rule has a line for each reason."""

    model: onnx.ModelProto
    path: Path
    location: Location
    given: Mapping[str, Source] = field(default_factory=dict)  # by the model's names for inputs
    extents: Mapping[str, int] = field(default_factory=dict)  # of the other inputs, by name
    seed: int = 0
    is_edited: bool = False  # whether the model is not the one at `path`
    variables: Mapping[str, int] = field(default_factory=dict)  # but for the dynamic extents

    def build_program(self) -> Program:
        """One whose compiler gets the model itself."""
        return self.translate().program

    def translate(
        self, is_for_printing: bool = False, random_weights: bool = False
    ) -> TranslatedModel:
        """With either option the program stands on its own, and has no `onnx_file`.

        A Loop is unrolled only if the model cannot be translated otherwise.
        """
        start = partial(
            Translation,
            self.location,
            random_weights,
            is_for_printing=is_for_printing,
            keeps_model=not (is_for_printing or random_weights),
        )
        translation = start()
        try:
            return self._walk_model(translation)
        except RuleError:
            if not translation.has_loops:
                raise
        return self._walk_model(start(unrolls_loops=True))

    def _walk_model(self, translation: Translation) -> TranslatedModel:
        graph, claim = self.model.graph, translation.unique_names.claim
        variables = {claim(name): value for name, value in self.variables.items()}
        for output in graph.output:
            files.require_tensor(output, "output")
        free = {each.name for each in list_free_inputs(graph)} | self.given.keys()
        declared = [each for each in graph.input if each.name in free]
        listed = dict.fromkeys(each.name for each in (*declared, *graph.output))
        names = {name: claim(respell_name(name)) for name in listed}
        swept = {
            name: claim(respell_name(name)) for name, n in self.extents.items() if is_dynamic(n)
        }
        variables |= {variable: int(self.extents[name]) for name, variable in swept.items()}
        inputs = {e.name: self._add_input(translation, names[e.name], e) for e in declared}
        walker = Walker(self.model, self.path, translation)
        results = dict(zip((e.name for e in graph.output), walker.walk_model(inputs), strict=True))
        keys = {own: claim(f"{names[own]}_out") if own in inputs else names[own] for own in results}
        program = translation.finish({keys[own]: y for own, y in results.items()})
        program = dataclasses.replace(program, seed=self.seed)
        if translation.keeps_model:
            record = self._record_model(translation, walker.values, keys)
            generated = [names[name] for name in inputs if name not in self.given]
            imitated = imitate_tokenizer({name: program.sources[name] for name in generated})
            sources = {**program.sources, **imitated}
            program = dataclasses.replace(
                program, sources=sources, onnx_file=record, casts_saturate=False
            )
        axes = {
            names[e.name]: {axis: swept[n] for axis, n in enumerate(read_extents(e)) if n in swept}
            for e in declared
        }
        return TranslatedModel(program, keys, variables, axes, sorted(translation.folded_inputs))

    def _record_model(
        self, translation: Translation, values: Mapping[str, Tensor | None], keys: Mapping[str, str]
    ) -> UsersOnnx:
        model, final = self.model, translation.final_names
        known = {name: x for name, x in values.items() if x is not None}
        tensors = {name: final[x.value.name] for name, x in known.items() if x.value.name in final}
        folded = {
            name: partial(_fold_plainly, translation, x)
            for name, x in known.items()
            if translation.is_constant(x)
        }
        # Data for an input that has a default takes that one's place, in every compiler.
        kept = [each for each in model.graph.initializer if each.name not in self.given]
        if is_overridden := len(kept) < len(model.graph.initializer):
            model = copy.deepcopy(model)
            del model.graph.initializer[:]
            model.graph.initializer.extend(kept)
        assumptions = translation.list_assumptions()
        outputs = {key: own for own, key in keys.items()}
        fixed, is_edited = frozenset(translation.folded_inputs), self.is_edited or is_overridden
        return UsersOnnx(self.path, model, tensors, outputs, fixed, folded, assumptions, is_edited)

    def _add_input(
        self, translation: Translation, name: str, declared: onnx.ValueInfoProto
    ) -> Tensor:
        files.require_tensor(declared, "input")
        try:
            if source := self.given.get(declared.name):
                _require_fit(declared, source.type)
                x = translation.add_input(name, source)
                if x.rank <= 1 and x.type.size <= _MOST_FOLDED and source.generator != "default":
                    compute = partial(source.array, name, self.seed)
                    translation.set_foldable(x, Foldable(compute, frozenset([name])))
                return x
            tensor = declared.type.tensor_type
            dtype = files.read_dtype(tensor.elem_type)
            require(tensor.HasField("shape"), "the model does not give its rank")
            shape = (self.extents[n] if isinstance(n, str) else n for n in read_extents(declared))
            x = translation.add_input(name, Source("default", TensorType(dtype, tuple(shape))))
        except RuleError as error:
            raise RuleError(f"the input {declared.name!r}: {error}") from None
        if "mask" in name.lower():
            translation.limit_indices(x, 2)
        return x


def name_inputs(model: onnx.ModelProto) -> dict[str, str]:
    """By the model's name for each free input, the program's."""
    claim = UniqueNames().claim
    return {e.name: claim(respell_name(e.name)) for e in list_free_inputs(model.graph)}


def _fold_plainly(translation: Translation, x: Tensor) -> Array:
    """With numbers for dynamic extents."""
    return translation.fold(x, "value").astype(x.dtype.numpy)


def _require_fit(declared: onnx.ValueInfoProto, given: TensorType) -> None:
    tensor, extents = declared.type.tensor_type, read_extents(declared)
    dtype = files.read_dtype(tensor.elem_type)
    fits = len(extents) == given.rank and all(
        isinstance(extent, str) or extent == n
        for extent, n in zip(extents, given.shape, strict=True)
    )
    require(
        dtype == given.dtype and (fits or not tensor.HasField("shape")),
        f"it is {dtype}{extents or ''}, but its data is {given}",
    )
