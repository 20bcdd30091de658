"""ONNX models, each node translated into our ops."""
