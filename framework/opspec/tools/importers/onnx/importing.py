"""Imports every model under some paths, whatever becomes of the others."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opspec.errors import OpspecError, SpecError
from opspec.frontends.onnx import files
from opspec.frontends.onnx.inputs import find_open_extents
from opspec.frontends.onnx.options import OnnxOptions
from opspec.frontends.onnx.spec import OnnxSpec
from opspec.run.selection import require_known_extents
from opspec.tools.importers.onnx.writing import SpecFiles, format_specs, write_specs
from opspec_lowering.graph.errors import RuleError


@dataclass(frozen=True)
class ImportResult:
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
    paths: Sequence[Path], folder: Path, options: OnnxOptions, force: bool = False
) -> Iterator[ImportResult]:
    models: dict[Path, ModelFile] = {}
    for path in paths:
        found = files.find_models(path)
        if not found:
            yield ImportResult(path, reasons=["there is no .onnx file in it"])
        for file in found:
            owns = files.is_test_model(file, path)
            source = file.parent if owns and (path.is_dir() or file.stem == "model") else file
            models.setdefault(file.parent.resolve() / file.name, ModelFile(file, owns, source))
    _require_extents(options, list(models.values()))
    taken: set[str] = set()
    for model in models.values():
        try:
            spec = OnnxSpec(model.file, options, model.in_test_folder)
            specs = _format_model(spec, model.source, taken)
            write_specs(specs, folder, force, spec.input_files)
        except OpspecError as error:
            reasons = error.rule if isinstance(error, SpecError) else str(error)
            yield ImportResult(model.source, reasons=reasons.splitlines())
        except OSError as error:
            yield ImportResult(model.source, reasons=[f"{error.filename}: {error.strerror}"])
        else:
            yield ImportResult(model.source, [folder / f"{each.name}.yaml" for each in specs])


def _format_model(model: OnnxSpec, source: Path, taken: set[str]) -> list[SpecFiles]:
    """`taken` are the run's names so far, in lower case, as some file systems compare them."""
    source = Path(os.path.normpath(source.absolute()))
    cases = [case.translate_model(is_for_printing=True) for case in model.cases()]
    stem = re.sub(r"^\.|[^\w.+-]", "_", source.name if source.is_dir() else source.stem)
    origin = os.fsencode(source.name).decode(errors="backslashreplace")
    specs, number = format_specs(stem, origin, cases), 1
    while any(spec.name.lower() in taken for spec in specs):
        number += 1
        specs = format_specs(f"{stem}-{number}", origin, cases)
    taken.update(spec.name.lower() for spec in specs)
    return specs


def _require_extents(options: OnnxOptions, models: Sequence[ModelFile]) -> None:
    if not options.extents:
        return
    known: set[str] = set()
    for found in models:
        try:
            known |= find_open_extents(files.read_model(found.file)).keys()
        except RuleError:
            continue  # named when its turn comes
    require_known_extents(options.extents, known)
