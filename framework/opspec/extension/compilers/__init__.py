"""`opspec.define_compiler`: anything that takes an ONNX model, as a target."""
