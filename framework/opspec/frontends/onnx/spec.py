"""A model as a spec: a case for each of its data sets, or for each choice of its open extents."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from opspec.base.names import make_safe, show_path
from opspec.errors import SpecError
from opspec.frontends.onnx import files
from opspec.frontends.onnx.files import StoredData
from opspec.frontends.onnx.translation import Foldable, Translation, respell_name
from opspec.frontends.onnx.walking import Walker
from opspec.program.case import Case, Spec, combine_seeds
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec_lowering.graph import Array, Location, TensorType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.extents import Dynamic, is_dynamic
from opspec_lowering.ops.tensor import Tensor

BATCH_SIZES = (2, 3)
OTHER_SIZES = (32, 64)  # which the strides of most networks divide
# The most elements of a stored input that may stand for a shape: pads of the highest rank.
_MOST_FOLDED = 32


@dataclass(frozen=True)
class OnnxOptions:
    extents: Mapping[str, Sequence[int]] = field(default_factory=dict)  # --dim
    random_weights: bool = False


@dataclass(frozen=True)
class TranslatedModel:
    """A case's program, with what only the model can tell of it."""

    program: Program
    variables: Mapping[str, int]  # the case's, under names that no tensor has
    swept_axes: Mapping[str, Mapping[int, str]]  # by input and axis, the variable of that extent
    folded_inputs: Sequence[str]  # the stored inputs that became attributes


class OnnxSpec(Spec):
    tags = ("onnx",)

    def __init__(
        self, path: Path, options: OnnxOptions | None = None, has_data_sets: bool = False
    ) -> None:
        """With `has_data_sets`, the test_data_set_N folders beside the model are its cases.

        Raises SpecError, whose rule has a line for each reason.
        """
        super().__init__(path, Location(show_path(path)))
        self.options = options or OnnxOptions()
        try:
            self.model = files.read_model(path)
            is_stored = has_data_sets and not self.options.random_weights
            graph = self.model.graph
            self._data_sets = files.read_data_sets(path.parent, graph) if is_stored else []
            for output in graph.output:
                files.require_tensor(output, "output")
        except RuleError as error:
            raise SpecError(self.location, error.rule) from None

    @property
    def input_files(self) -> set[Path]:
        return files.find_input_files(self.path, self.model)

    @property
    def variable_names(self) -> set[str]:
        return {name for case in self.cases() for name in case.swept}

    @property
    def swept_names(self) -> set[str]:
        return self.variable_names

    def list_values(self, variable: str, most: int) -> list[Any]:
        return [case.swept[variable] for case in self.cases() if variable in case.swept]

    def cases(self, level: str | None = None, seed: int = 0) -> list["OnnxCase"]:
        if self._data_sets:
            return [OnnxCase(self, f"data_set{e.number}", seed, e, {}) for e in self._data_sets]
        sizes = {
            name: self.options.extents.get(name, default)
            for name, default in find_open_extents(self.model).items()
        }
        cases = {}
        for row in range(max(map(len, sizes.values()), default=1)):
            extents = {
                name: Dynamic(listed[min(row, len(listed) - 1)]) if listed[1:] else listed[0]
                for name, listed in sizes.items()
            }
            swept = (f"{name}{int(n)}" for name, n in extents.items() if is_dynamic(n))
            label = "-".join(map(make_safe, swept))
            cases[label] = OnnxCase(self, label, seed, None, extents)
        return list(cases.values())


@dataclass(frozen=True, eq=False, slots=True)
class OnnxCase(Case):
    spec: OnnxSpec
    data: StoredData | None
    extents: Mapping[str, int]  # by the model's names for them; those that are swept are dynamic

    @property
    def swept(self) -> dict[str, Any]:
        if self.data:
            return {"data_set": self.data.number}
        return {respell_name(name): int(n) for name, n in self.extents.items() if is_dynamic(n)}

    def program(self) -> Program:
        return self.translate_model().program

    def translate_model(self, is_for_printing: bool = False) -> TranslatedModel:
        """A Loop is unrolled only if the model cannot be translated otherwise. Raises SpecError."""
        at, random_weights = self.spec.location, self.spec.options.random_weights
        start = partial(Translation, at, random_weights, is_for_printing=is_for_printing)
        translation = start()
        try:
            try:
                return self._walk_model(translation)
            except RuleError:
                if not translation.has_loops:
                    raise
            return self._walk_model(start(unrolls_loops=True))
        except RuleError as error:
            chosen = ", ".join(f"{name}={extent}" for name, extent in self.extents.items())
            hint = f"\n(with {chosen}; --dim sets them)" if chosen else ""
            raise SpecError(at, error.rule + hint) from None

    def _walk_model(self, translation: Translation) -> TranslatedModel:
        graph, data, claim = self.spec.model.graph, self.data, translation.unique_names.claim
        variables = {claim("data_set"): data.number} if data else {}
        stored = [each for each in graph.input if data and each.name in data.inputs]
        declared = stored if data else files.list_free_inputs(graph)
        listed = dict.fromkeys(each.name for each in (*declared, *graph.output))
        names = {name: claim(respell_name(name)) for name in listed}
        swept = {
            name: claim(respell_name(name)) for name, n in self.extents.items() if is_dynamic(n)
        }
        variables |= {variable: int(self.extents[name]) for name, variable in swept.items()}
        inputs = {e.name: self._add_input(translation, names[e.name], e) for e in declared}
        results = Walker(self.spec.model, self.spec.path.parent, translation).walk_model(inputs)
        outputs, expect = {}, {}
        for own, y in dict(zip((each.name for each in graph.output), results, strict=True)).items():
            name = claim(f"{names[own]}_out") if own in inputs else names[own]
            outputs[name] = y
            if data:
                expect[name] = hold_array(data.outputs[own])
                require(
                    expect[name].type == y.type,
                    f"the output {own!r} is {y.type}, but test_data_set_{data.number} "
                    f"holds {expect[name].type}",
                )
        program = translation.finish(outputs)
        program = dataclasses.replace(program, expect=expect, seed=combine_seeds(0, self.seed))
        axes = {
            names[e.name]: {axis: swept[n] for axis, n in enumerate(_read_extents(e)) if n in swept}
            for e in declared
        }
        return TranslatedModel(program, variables, axes, sorted(translation.folded_inputs))

    def _add_input(
        self, translation: Translation, name: str, declared: onnx.ValueInfoProto
    ) -> Tensor:
        files.require_tensor(declared, "input")
        try:
            if self.data:
                return _add_stored_input(
                    translation, name, declared, self.data.inputs[declared.name]
                )
            tensor = declared.type.tensor_type
            dtype = files.read_dtype(tensor.elem_type)
            require(tensor.HasField("shape"), "the model does not give its rank")
            shape = (self.extents[n] if isinstance(n, str) else n for n in _read_extents(declared))
            x = translation.add_input(name, Source("default", TensorType(dtype, tuple(shape))))
        except RuleError as error:
            raise RuleError(f"the input {declared.name!r}: {error}") from None
        if "mask" in name.lower():
            translation.limit_indices(x, 2)
        return x


def find_open_extents(model: onnx.ModelProto) -> dict[str, Sequence[int]]:
    """The symbolic extents of the inputs, with their default sizes."""
    found: dict[str, Sequence[int]] = {}
    for declared in files.list_free_inputs(model.graph):
        for axis, extent in enumerate(_read_extents(declared)):
            if isinstance(extent, str):
                found.setdefault(extent, OTHER_SIZES if axis else BATCH_SIZES)
    return found


def _read_extents(declared: onnx.ValueInfoProto) -> list[int | str]:
    """An extent with neither a size nor a name is named after its input and axis."""
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (re.search(r"\w", dim.dim_param) and dim.dim_param) or f"{declared.name}_{axis}"
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim)
    ]


def _add_stored_input(
    translation: Translation, name: str, declared: onnx.ValueInfoProto, array: Array
) -> Tensor:
    tensor, extents, source = declared.type.tensor_type, _read_extents(declared), hold_array(array)
    dtype = files.read_dtype(tensor.elem_type)
    fits = len(extents) == array.ndim and all(
        isinstance(extent, str) or extent == n
        for extent, n in zip(extents, array.shape, strict=True)
    )
    require(
        dtype == source.type.dtype and (fits or not tensor.HasField("shape")),
        f"it is {dtype}{extents or ''}, but its file holds {source.type}",
    )
    x = translation.add_input(name, source)
    if array.ndim <= 1 and array.size <= _MOST_FOLDED:
        translation.set_foldable(x, Foldable(lambda: array, frozenset([name])))
    return x
