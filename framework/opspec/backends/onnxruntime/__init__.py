"""ONNX Runtime as a back end."""
