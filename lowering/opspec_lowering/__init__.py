"""A typed graph in, linalg MLIR out. Internal to opspec: the public names are in `opspec`.

PYTEST_DONT_REWRITE: `opspec run` imports this package before pytest starts.
"""
