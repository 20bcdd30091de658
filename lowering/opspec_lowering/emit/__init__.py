"""A graph in the terms of each target: linalg, ONNX and PyTorch, all through one walker."""
