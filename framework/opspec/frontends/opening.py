"""Chooses the front end for a file."""

from collections.abc import Sequence
from pathlib import Path

from opspec.base.suffixes import MLIR_SUFFIXES, ONNX_SUFFIX
from opspec.frontends.mlir.parameters import ParameterFile
from opspec.frontends.mlir.spec import MlirSpec
from opspec.frontends.onnx.options import Dims, OnnxOptions, require_onnx
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.case import Spec


def open_spec(path: Path, parameters: Sequence[str] = (), dims: Dims | None = None) -> Spec:
    """`parameters` are each `SCOPE=FILE`, for an MLIR file's weights, and `dims` are for an ONNX
    model's symbolic extents. Raises OpspecError."""
    files = [ParameterFile.parse(each) for each in parameters]
    if path.suffix.lower() in MLIR_SUFFIXES:
        return MlirSpec(path, files)
    if path.suffix.lower() == ONNX_SUFFIX:
        require_onnx(path.name)
        from opspec.frontends.onnx.spec import OnnxSpec

        return OnnxSpec(path, OnnxOptions(dims or {}))
    return YamlSpec(path, parameters=files, dims=dims)
