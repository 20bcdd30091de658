"""The endings of files' names that opspec goes by."""

MLIR_SUFFIXES = (".mlir", ".mlirbc")
