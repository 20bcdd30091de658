"""A graph as an ONNX model. Importing this needs the onnx package."""

from opspec_lowering.emit.onnx import (  # noqa: F401  (the table)
    control,
    elementwise,
    movement,
    sums,
    windows,
)
from opspec_lowering.emit.onnx.model import NEWEST_OPSET, OLDEST_OPSET, to_onnx

__all__ = ["NEWEST_OPSET", "OLDEST_OPSET", "to_onnx"]
