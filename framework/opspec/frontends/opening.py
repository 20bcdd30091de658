"""Chooses the front end for a file."""

from pathlib import Path

from opspec.base.suffixes import MLIR_SUFFIXES
from opspec.frontends.mlir.spec import MlirSpec
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.case import Spec


def open_spec(path: Path) -> Spec:
    """Raises SpecError."""
    return MlirSpec(path) if path.suffix.lower() in MLIR_SUFFIXES else YamlSpec(path)
