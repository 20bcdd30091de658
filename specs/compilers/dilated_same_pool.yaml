description: A dilated window with `same` padding. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: f32[1, 1, 6]
graph:
  y: max_pool(x, 3, stride=1, padding=same_upper, dilation=2)
