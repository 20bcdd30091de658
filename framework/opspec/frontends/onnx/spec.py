"""A model as a spec: a case for each of its data sets, or for each choice of its open extents."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from opspec.base.names import make_safe, show_path
from opspec.errors import SpecError
from opspec.frontends.onnx import files
from opspec.frontends.onnx.files import StoredData
from opspec.frontends.onnx.importing import Importer, TranslatedModel, read_extents
from opspec.frontends.onnx.translation import respell_name
from opspec.program.case import Case, Spec, combine_seeds
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec_lowering.graph import Location
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.extents import Dynamic, is_dynamic

BATCH_SIZES = (2, 3)
OTHER_SIZES = (32, 64)  # which the strides of most networks divide


@dataclass(frozen=True)
class OnnxOptions:
    extents: Mapping[str, Sequence[int]] = field(default_factory=dict)  # --dim
    random_weights: bool = False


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
        """Raises SpecError."""
        spec, data = self.spec, self.data
        given = {name: hold_array(array) for name, array in data.inputs.items()} if data else {}
        seed, variables = combine_seeds(0, self.seed), {"data_set": data.number} if data else {}
        importer = Importer(
            spec.model, spec.path, spec.location, given, self.extents, seed, variables=variables
        )
        random_weights = spec.options.random_weights
        try:
            made = importer.translate(not (is_for_printing or random_weights), random_weights)
            return _add_expected(made, data) if data else made
        except RuleError as error:
            chosen = ", ".join(f"{name}={extent}" for name, extent in self.extents.items())
            hint = f"\n(with {chosen}; --dim sets them)" if chosen else ""
            raise SpecError(spec.location, error.rule + hint) from None


def _add_expected(made: TranslatedModel, data: StoredData) -> TranslatedModel:
    expect = {name: hold_array(data.outputs[own]) for own, name in made.outputs.items()}
    for own, name in made.outputs.items():
        computed, stored = made.program.graph.outputs[name].type, expect[name].type
        require(
            computed == stored,
            f"the output {own!r} is {computed}, but test_data_set_{data.number} holds {stored}",
        )
    return dataclasses.replace(made, program=dataclasses.replace(made.program, expect=expect))


def find_open_extents(model: onnx.ModelProto) -> dict[str, Sequence[int]]:
    """The symbolic extents of the inputs, with their default sizes."""
    found: dict[str, Sequence[int]] = {}
    for declared in files.list_free_inputs(model.graph):
        for axis, extent in enumerate(read_extents(declared)):
            if isinstance(extent, str):
                found.setdefault(extent, OTHER_SIZES if axis else BATCH_SIZES)
    return found
