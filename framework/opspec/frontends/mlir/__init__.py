"""The functions of a user's MLIR file as programs."""
