"""A spec's `mlir:` and `function:`. The evaluator is imported only for a spec that has them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opspec.program.data import Source
from opspec.program.record import Program
from opspec.spec.document import Entry
from opspec_lowering.graph.errors import abridged, suggestion

if TYPE_CHECKING:
    from opspec.mlir.functions import Function

FUNCTION = "function"  # the key, and the variable that tells a file's functions apart


class MlirKey:
    def __init__(self, root: Entry, path: Path, file: str) -> None:
        """`path` is the MLIR file's, which messages call `file`."""
        self._entry: Entry = root.value["mlir"]
        self._chosen: Entry | None = root.value.get(FUNCTION)
        self.path, self._file = path, file

    def names(self, variables: Mapping[str, Any]) -> list[str]:
        """Of the public functions."""
        return list(self._functions(variables))

    def beside(self, program: Program, variables: Mapping[str, Any]) -> Program:
        from opspec.mlir import programs

        return programs.beside(program, self._function(variables), self._entry.location)

    def alone(
        self, variables: Mapping[str, Any], given: Mapping[str, Source], seed: int
    ) -> Program:
        from opspec.mlir import programs

        return programs.alone(self._function(variables), given, seed, self._entry.location)

    @cached_property
    def _text(self) -> str:
        from opspec.mlir.reading import read_file

        if not self.path.exists() and self._file != self._entry.location.file:
            raise self._entry.error(f"there is no file {self._file}")
        return read_file(self.path, self._file)

    def _functions(self, variables: Mapping[str, Any]) -> dict[str, "Function"]:
        from opspec.mlir import functions, programs

        text = programs.substituted(self._text, self._file, variables)
        return functions.functions_in(text, self._file)

    def _function(self, variables: Mapping[str, Any]) -> "Function":
        found = self._functions(variables)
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
