"""Imports every model under some paths, whatever becomes of the others."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from opspec.errors import OpspecError
from opspec.tools.importers.onnx import files, writing
from opspec.tools.importers.onnx.errors import Refusal
from opspec.tools.importers.onnx.variants import Choices, open_extents, variants_of
from opspec_lowering.graph.errors import suggestion


@dataclass(frozen=True)
class Imported:
    """The specs of one model, or the reasons that it has none."""

    source: Path
    specs: Sequence[Path] = ()
    reasons: Sequence[str] = ()


@dataclass(frozen=True)
class ModelFile:
    file: Path
    in_test_folder: bool
    source: Path  # the file or the folder, whichever names it


def import_models(
    paths: Sequence[Path], folder: Path, choices: Choices, force: bool = False
) -> Iterator[Imported]:
    models: dict[Path, ModelFile] = {}
    for path in paths:
        found = files.model_files(path)
        if not found:
            yield Imported(path, reasons=["there is no .onnx file in it"])
        for file in found:
            owns = files.owns_folder(file, path)
            source = file.parent if owns and (path.is_dir() or file.stem == "model") else file
            models.setdefault(file.parent.resolve() / file.name, ModelFile(file, owns, source))
    _require_extents(choices, list(models.values()))
    taken: set[str] = set()
    for model in models.values():
        try:
            parsed = files.read_model(model.file)
            inputs = files.find_input_files(model.file, parsed)
            specs = _specs(model, parsed, choices, taken)
            writing.write(specs, folder, force, inputs)
        except OpspecError as error:
            yield Imported(model.source, reasons=str(error).splitlines())
        except OSError as error:
            yield Imported(model.source, reasons=[f"{error.filename}: {error.strerror}"])
        else:
            yield Imported(model.source, [folder / f"{spec.name}.yaml" for spec in specs])


def _specs(
    found: ModelFile, model: onnx.ModelProto, choices: Choices, taken: set[str]
) -> list[writing.SpecFiles]:
    """`taken` are the run's names so far, in lower case, as some file systems compare them."""
    file, source = found.file, Path(os.path.normpath(found.source.absolute()))
    stored = found.in_test_folder and not choices.random_weights
    data_sets = files.read_data_sets(file.parent, model.graph) if stored else []
    variants = variants_of(model, file.parent, data_sets, choices)
    stem = re.sub(r"^\.|[^\w.+-]", "_", source.name if source.is_dir() else source.stem)
    origin = os.fsencode(source.name).decode(errors="backslashreplace")
    specs, number = writing.specs_for(stem, origin, variants), 1
    while any(spec.name.lower() in taken for spec in specs):
        number += 1
        specs = writing.specs_for(f"{stem}-{number}", origin, variants)
    taken.update(spec.name.lower() for spec in specs)
    return specs


def _require_extents(choices: Choices, models: Sequence[ModelFile]) -> None:
    """A misspelt --dim must not leave its extent at the default in silence."""
    if not choices.extents:
        return
    known: set[str] = set()
    for found in models:
        try:
            known |= open_extents(files.read_model(found.file)).keys()
        except Refusal:
            continue  # named when its turn comes
    for name in sorted(choices.extents.keys() - known):
        hint = suggestion(name, known) or f"; they have {', '.join(sorted(known)) or 'none'}"
        raise OpspecError(f"--dim: no model has the symbolic extent '{name}'{hint}")
