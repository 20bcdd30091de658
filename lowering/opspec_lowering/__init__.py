"""A typed graph in, linalg MLIR out. Internal to opspec: the public names are in `opspec`."""
