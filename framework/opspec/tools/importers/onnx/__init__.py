"""ONNX models and test folders to specs. Only `command` can be imported without onnx."""
