"""The endings of files' names that opspec goes by."""

SPEC_SUFFIXES = (".yaml", ".yml")
MLIR_SUFFIXES = (".mlir", ".mlirbc")
ONNX_SUFFIX = ".onnx"
# Files that a compiler gets as they stand. They are specs only if they are named.
SOURCE_SUFFIXES = (*MLIR_SUFFIXES, ONNX_SUFFIX)
