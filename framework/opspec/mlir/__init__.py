"""What a piece of MLIR means. docs/mlir.md says what it takes.

It shares its bounds with the reference, and nothing with the lowering.
"""
