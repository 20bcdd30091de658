description: A conversion to f16 must round before the sum. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: values(f32[2], [1.0004, 100.03])
  z: values(f16[2], [-1, -100])
graph:
  y: convert(x, f16) + z
expect:
  y: full(f16[2], 0)
