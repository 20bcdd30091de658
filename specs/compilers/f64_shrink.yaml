description: Values that f32 does not hold. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: values(f64[2], [1.1, -0.7])
graph:
  y: shrink(x)
