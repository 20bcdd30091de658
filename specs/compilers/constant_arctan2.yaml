description: An arctan2 of a constant, which ONNX gets as a formula. Found by opspec fuzz through IREE's front end.
inputs:
  x: f32[2]
constants:
  y: uniform(f32[2], 1, 3)
graph:
  angle: arctan2(y, x)
