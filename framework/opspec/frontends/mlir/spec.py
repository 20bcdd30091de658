"""An MLIR file that is run as it stands: each public function is a case."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.base.names import make_safe, show_path
from opspec.frontends.mlir.functions import FUNCTION, Function, functions_in
from opspec.frontends.mlir.programs import build_program, substitute_variables
from opspec.mlir.reading import read_file
from opspec.program.case import Case, Spec, combine_seeds
from opspec.program.program import Program
from opspec_lowering.graph import Location


class MlirSpec(Spec):
    def __init__(self, path: Path) -> None:
        super().__init__(path, Location(show_path(path)))
        self.mlir_path = self.path
        file = self.location.file
        self._functions = functions_in(substitute_variables(read_file(path, file), file, {}), file)

    def cases(self, level: str | None = None, seed: int = 0) -> list[Case]:
        return [
            _FunctionCase(self, make_safe(name), seed, name, function)
            for name, function in self._functions.items()
        ]


@dataclass(frozen=True, eq=False, slots=True)
class _FunctionCase(Case):
    name: str
    function: Function

    @property
    def swept(self) -> dict[str, Any]:
        return {FUNCTION: self.name}

    def program(self) -> Program:
        return build_program(self.function, {}, combine_seeds(0, self.seed), self.spec.location)
