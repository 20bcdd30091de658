"""An MLIR file that is run as it stands: each public function is a case."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.base.names import make_safe, show_path
from opspec.base.notices import show_progress
from opspec.frontends.mlir.commands import describe_unused_flags, find_commands
from opspec.frontends.mlir.functions import (
    FUNCTION,
    Function,
    add_state_cases,
    bind_commands,
    functions_in,
    with_parameters,
)
from opspec.frontends.mlir.parameters import ParameterFile
from opspec.frontends.mlir.programs import build_program, substitute_variables
from opspec.mlir.reading import read_file
from opspec.program.case import Case, Spec, combine_seeds
from opspec.program.mlir import PARAMETER
from opspec.program.program import Program
from opspec_lowering.graph import Location


class MlirSpec(Spec):
    def __init__(self, path: Path, parameters: Sequence[ParameterFile] = ()) -> None:
        super().__init__(path, Location(show_path(path)))
        self.mlir_path = self.path
        file = self.location.file
        with show_progress(file, "reading"):
            text = substitute_variables(read_file(path, file), file, {})
            self._commands = list(find_commands(text, file))
            found = bind_commands(functions_in(text, file), self._commands, self.path.parent)
            found = add_state_cases(found)
        self._functions = {name: with_parameters(f, parameters) for name, f in found.items()}

    def list_notes(self, targets: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
        notes = [describe_unused_flags(command, targets) for command in self._commands]
        functions = self._functions.values()
        bare = (f for f in functions if not (f.command and f.command.get("parameters")))
        if any(PARAMETER.search(f.source) for f in bare if not f.parameter_files):
            how = "--parameters SCOPE=FILE gives the real ones"
            notes.append(f"{self.location.file}: its parameters are generated; {how}")
        return list(filter(None, notes))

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
