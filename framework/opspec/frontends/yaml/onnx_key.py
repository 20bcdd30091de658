"""A spec's `onnx:`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opspec.errors import SpecError
from opspec.frontends.onnx import files
from opspec.frontends.onnx.importing import Importer, name_inputs
from opspec.frontends.onnx.inputs import choose_sizes, find_open_extents, read_extents
from opspec.frontends.onnx.translation import respell_name
from opspec.language.document import Entry
from opspec.program.data import Source
from opspec.program.program import Program
from opspec_lowering.graph import Location
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.errors import RuleError, abridged, require, suggestion

_WITHOUT_VARIABLES = ("onnx", "description", "tags")


class OnnxKey:
    """Imports the model that a spec names, for a case's inputs. Its methods raise SpecError."""

    def __init__(
        self, root: Entry, path: Path, file: str, dims: Mapping[str, Sequence[int]]
    ) -> None:
        """`path` is the model's, which messages call `file`."""
        self._root, self.path, self._location, self._dims = root, path, Location(file), dims
        for key in ("mlir", "graph", "constants", "outputs", "in_place"):
            if key in root.value:
                raise root.value[key].key_error(f"a spec with `onnx` has no `{key}`")
        if not path.exists():
            raise root.value["onnx"].error(f"there is no file {file}")
        try:
            self.model = files.read_model(path)
        except RuleError as error:
            raise SpecError(self._location, error.rule) from None
        self.open_extents = find_open_extents(self.model).keys()
        self.input_files = files.find_input_files(path, self.model)

    def build(
        self, variables: Mapping[str, Any], sources: Mapping[str, Source], seed: int
    ) -> Program:
        self._require_read(variables)
        names = {ours: theirs for theirs, ours in name_inputs(self.model).items()}
        for name, entry in self._root.mapping("inputs").items():
            if name not in names:
                hint = suggestion(name, names) or f"; it has {abridged(list(names), 8) or 'none'}"
                raise entry.key_error(f"{self._location.file} has no input '{name}'{hint}")
            if sources[name].type.rank and "strided(" in entry.text:
                raise entry.error("a model's input cannot be strided")
        given = {names[name]: source for name, source in sources.items() if name in names}
        try:
            extents = self._choose_extents(variables, given)
        except RuleError as error:
            raise self._root.value["onnx"].error(error.rule) from None
        try:
            importer = Importer(self.model, self.path, self._location, given, extents, seed)
            return importer.build_program()
        except RuleError as error:
            raise SpecError(self._location, error.rule) from None

    def _require_read(self, variables: Mapping[str, Any]) -> None:
        """A misspelt extent would leave the real one at its default in every case."""
        extents = [respell_name(name) for name in self.open_extents]
        entries = (e for key, e in self._root.value.items() if key not in _WITHOUT_VARIABLES)
        read = {word for entry in entries for word in _list_words(entry)}
        for name in sorted(variables.keys() - read - {*extents}):
            hint = suggestion(name, extents) or f"; it has {abridged(extents, 8) or 'none'}"
            raise self._root.value["onnx"].error(
                f"nothing reads the variable '{name}', and the model has no such extent{hint}"
            )

    def _choose_extents(
        self, variables: Mapping[str, Any], given: Mapping[str, Source]
    ) -> dict[str, int]:
        """From the given inputs, the variables of those names, --dim, or else the defaults."""
        stated = [
            (name, size, f"the input {declared.name!r}")
            for declared in self.model.graph.input
            if declared.name in given
            for name, size in zip(read_extents(declared), given[declared.name].type.shape)  # noqa: B905
            if isinstance(name, str)
        ]
        for name in self.open_extents:
            if (variable := respell_name(name)) in variables:
                size = variables[variable]
                is_size = isinstance(size, int) and size >= 0
                require(is_size, f"{variable} is an extent of the model, got {shown(size)}")
                stated.append((name, size, "the spec's variable"))
            stated += [(name, size, "--dim") for size in self._dims.get(name, ())]
        first: dict[str, tuple[int, str]] = {}
        for name, size, who in stated:
            other, whose = first.setdefault(name, (size, who))
            # Exporters give one name to extents that need not be equal.
            is_free = who.startswith("the input")
            require(other == size or is_free, f"{name} is {other} by {whose}, and {size} by {who}")
        chosen = {name: [int(size)] for name, (size, _) in first.items()}
        return choose_sizes(self.model, chosen)[0]


def _list_words(entry: Entry) -> Iterator[str]:
    """Those of its values, at any depth."""
    if isinstance(entry.value, dict | list):
        for each in entry.value.values() if isinstance(entry.value, dict) else entry.value:
            yield from _list_words(each)
    else:
        yield from re.findall(r"\w+", entry.text)
