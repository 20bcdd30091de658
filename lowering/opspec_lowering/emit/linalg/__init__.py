"""A typed graph in, linalg MLIR out."""
