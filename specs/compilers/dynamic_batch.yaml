description: A dynamic batch of 1 that broadcasts. Found by opspec fuzz through IREE's ONNX front end.
inputs:
  a: f32[dynamic(1), dynamic(1), dynamic(1)]
  b: f32[1, 2, 1, 1]
graph:
  y: a @ b
