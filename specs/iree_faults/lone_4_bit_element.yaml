description: One 4-bit zero point for a whole tensor, as in ONNX's tests of DequantizeLinear. Found by opspec fuzz.
tags: [iree_faults]
inputs:
  x: i4[8]
  zero: full(i4, 1)
graph:
  y: dequantize_linear(x, 0.5, zero)
