description: A transposed matrix times a vector. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  a: f32[3, 4, 4]
  v: f32[4]
graph:
  y: transpose(a, [0, 2, 1]) @ v
