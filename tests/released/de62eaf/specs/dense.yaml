description: Imported from dense.onnx.
tags: [onnx]
inputs:
  x: f32[2, 3]
constants:
  w: values(f32[3, 4], [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 1.0, 2.0, 3.0])
graph:
  p: x @ w
  y: softmax(p, 1)
