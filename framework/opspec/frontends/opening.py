"""Chooses the front end for a file."""

from collections.abc import Sequence
from pathlib import Path

from opspec.base.suffixes import MLIR_SUFFIXES
from opspec.frontends.mlir.parameters import ParameterFile
from opspec.frontends.mlir.spec import MlirSpec
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.case import Spec


def open_spec(path: Path, parameters: Sequence[str] = ()) -> Spec:
    """`parameters` are each `SCOPE=FILE`, for an MLIR file's weights. Raises SpecError."""
    files = [ParameterFile.parse(each) for each in parameters]
    if path.suffix.lower() in MLIR_SUFFIXES:
        return MlirSpec(path, files)
    return YamlSpec(path, parameters=files)
