"""The files of a reduction, and how each is told from one that a person wrote."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from opspec.base.outputs import FileKind, Output, holds_only_arrays, was_written_with
from opspec.base.suffixes import ONNX_SUFFIX, SPEC_SUFFIXES
from opspec.frontends.yaml.writing import open_model_outputs
from opspec.program.program import Program

MLIR_HEADER = "// Written by opspec reduce.\n"
_DESCRIPTION = (
    r"\Adescription: .?(Reduced from |Found by opspec fuzz\.).* Fails on .* with --target "
)
_SPEC = FileKind("a reduced spec", (_DESCRIPTION,))
_SPEC_OF_MLIR = FileKind("a reduced spec", (_DESCRIPTION + r"[\s\S]*^mlir: ",))
_REPORT = FileKind("a reduction's report", (r"\A# \[.+\] .+ in .*\n\n## What happened$",))
_DATA = FileKind(
    "a reduction's data", (), lambda path: holds_only_arrays(path, ("data.", "expect."))
)


def _is_beside_its_spec(mlir: Path) -> bool:
    """Release 0.1 wrote no header."""
    specs = map(mlir.with_suffix, SPEC_SUFFIXES)
    return any(was_written_with(mlir, spec, _SPEC_OF_MLIR) for spec in specs)


_MLIR = FileKind("a reduced MLIR file", (rf"\A{MLIR_HEADER}",), _is_beside_its_spec)


class ReductionFiles(NamedTuple):
    """In the order of writing: each comes after what it needs."""

    data: Path
    mlir: Path
    spec: Path
    report: Path

    @classmethod
    def beside(cls, spec: Path) -> "ReductionFiles":
        return cls(
            spec.with_suffix(".npz"), spec.with_suffix(".mlir"), spec, spec.with_suffix(".md")
        )


def open_outputs(spec: Path, program: Program, inputs: Collection[Path] = ()) -> list[Output]:
    """All that a reduction to `spec` may write, in the order of writing."""
    paths = ReductionFiles.beside(spec)
    kinds = dict(zip(paths, (_DATA, _MLIR, _SPEC, _REPORT), strict=True))
    own = [Output(p, kinds[p], "-o", inputs) for p in paths if program.mlir_file or p != paths.mlir]
    model = spec.with_suffix(ONNX_SUFFIX)
    return [*open_model_outputs(model, "-o", inputs), *own] if program.onnx_file else own
