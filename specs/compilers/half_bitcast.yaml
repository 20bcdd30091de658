description: A bitcast between two f16 ops. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: f16[8]
graph:
  y: abs(bitcast(abs(x), f16))
