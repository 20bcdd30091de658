"""A spec's `mlir:` and `function:`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from opspec.base.notices import show_progress
from opspec.frontends.mlir.commands import find_commands
from opspec.frontends.mlir.functions import (
    FUNCTION,
    Function,
    bind_commands,
    functions_in,
    with_parameters,
)
from opspec.frontends.mlir.parameters import ParameterFile
from opspec.frontends.mlir.programs import attach_function, build_program, substitute_variables
from opspec.language.document import Entry
from opspec.mlir.reading import read_file
from opspec.program.data import Source
from opspec.program.program import Program
from opspec_lowering.graph.errors import abridged, suggestion


class MlirKey:
    """Finds the function that a spec names, in its file with a case's variables filled in."""

    def __init__(
        self, root: Entry, path: Path, file: str, parameters: Sequence[ParameterFile]
    ) -> None:
        """`path` is the MLIR file's, which messages call `file`."""
        self._entry: Entry = root.value["mlir"]
        self._chosen: Entry | None = root.value.get(FUNCTION)
        self.path, self._file, self._parameters = path, file, parameters
        self._follows_commands = not (root.mapping("inputs") or root.mapping("graph"))

    def list_functions(self, variables: Mapping[str, Any]) -> list[str]:
        """The names of the public ones."""
        return list(self._parse_functions(variables))

    def attach(self, program: Program, variables: Mapping[str, Any]) -> Program:
        return attach_function(program, self._choose_function(variables), self._entry.location)

    def build(
        self, variables: Mapping[str, Any], given: Mapping[str, Source], seed: int
    ) -> Program:
        return build_program(self._choose_function(variables), given, seed, self._entry.location)

    @cached_property
    def _text(self) -> str:
        if not self.path.exists():
            raise self._entry.error(f"there is no file {self._file}")
        return read_file(self.path, self._file)

    def _parse_functions(self, variables: Mapping[str, Any]) -> dict[str, Function]:
        text = substitute_variables(self._text, self._file, variables)
        with show_progress(self._file, "reading"):
            found = functions_in(text, self._file)
        if self._follows_commands:
            found = bind_commands(found, find_commands(text, self._file), self.path.parent)
        return {name: with_parameters(each, self._parameters) for name, each in found.items()}

    def _choose_function(self, variables: Mapping[str, Any]) -> Function:
        found = self._parse_functions(variables)
        listed = f"; it has {abridged(list(found), 8)}"
        if self._chosen is None and len(found) == 1:
            return next(iter(found.values()))
        if self._chosen is None and variables.get(FUNCTION) not in found:
            raise self._entry.error(f"name one function of {self._file} with `function:`{listed}")
        name = self._chosen.text.removeprefix("@") if self._chosen else variables[FUNCTION]
        if name not in found:
            hint = suggestion(name, found) or listed
            raise (self._chosen or self._entry).error(
                f"{self._file} has no function '{name}'{hint}"
            )
        return found[name]
