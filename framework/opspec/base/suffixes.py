"""The endings of files' names that opspec goes by."""

SPEC_SUFFIXES = (".yaml", ".yml")
MLIR_SUFFIXES = (".mlir", ".mlirbc")
