"""A model as a spec: a case for each of its data sets, or for each choice of its open extents."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.base.names import make_safe, show_path
from opspec.errors import SpecError
from opspec.frontends.onnx import files
from opspec.frontends.onnx.files import StoredData
from opspec.frontends.onnx.importing import Importer, TranslatedModel
from opspec.frontends.onnx.inputs import choose_sizes, find_open_extents
from opspec.frontends.onnx.options import OnnxOptions
from opspec.frontends.onnx.translation import respell_name
from opspec.program.case import Case, Spec, combine_seeds
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec_lowering.graph import Location
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.extents import Dynamic, is_dynamic


class OnnxSpec(Spec):
    tags = ("onnx",)

    def __init__(
        self, path: Path, options: OnnxOptions | None = None, has_data_sets: bool | None = None
    ) -> None:
        """With `has_data_sets`, the test_data_set_N folders beside the model are its cases. By
        default they are if they are its own, unless one of its extents is chosen.

        Raises SpecError, whose rule has a line for each reason.
        """
        super().__init__(path, Location(show_path(path)))
        self.options, self.onnx_path = options or OnnxOptions(), self.path
        try:
            self.model = files.read_model(path)
            self.open_extents = find_open_extents(self.model).keys()
            if has_data_sets is None:
                is_chosen = self.open_extents & self.options.extents.keys()
                has_data_sets = files.is_test_model(path, path) and not is_chosen
            is_stored = has_data_sets and not self.options.random_weights
            graph = self.model.graph
            self._data_sets = files.read_data_sets(path.parent, graph) if is_stored else []
        except RuleError as error:
            raise SpecError(self.location, error.rule) from None
        if self._data_sets and path.stem.lower() == "model":
            self.name = make_safe(self.path.parent.resolve().name)

    @property
    def input_files(self) -> set[Path]:
        stored = self.path.parent.glob("test_data_set_*/*") if self._data_sets else ()
        return {*files.find_input_files(self.path, self.model), *stored}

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
        rows, cases = choose_sizes(self.model, self.options.extents), {}
        fixed = {name for name, sizes in self.options.extents.items() if not sizes[1:]}
        for row in rows:
            extents = {
                name: n if name in fixed or not rows[1:] else Dynamic(n) for name, n in row.items()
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
        try:
            return self.translate_model().program
        except SpecError:
            if not any(map(is_dynamic, self.extents.values())):
                raise
        # Some of our ops take only static extents. The model keeps its own in any event.
        static = {name: int(extent) for name, extent in self.extents.items()}
        return dataclasses.replace(self, extents=static).program()

    def translate_model(self, is_for_printing: bool = False) -> TranslatedModel:
        """Raises SpecError."""
        spec, data = self.spec, self.data
        given = {name: hold_array(array) for name, array in data.inputs.items()} if data else {}
        seed, variables = combine_seeds(0, self.seed), {"data_set": data.number} if data else {}
        importer = Importer(
            spec.model, spec.path, spec.location, given, self.extents, seed, variables=variables
        )
        try:
            made = importer.translate(is_for_printing, spec.options.random_weights)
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
