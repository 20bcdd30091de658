description: Found by opspec fuzz. 4-bit data that ends inside a vector.
inputs:
  x: i4[18]
graph:
  y: dequantize_linear(x, 0.5)
