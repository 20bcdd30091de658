description: Found by opspec fuzz. Zero points of 4 bits, in rows that end inside a byte.
sweep:
  Q, dims: [[i4, [1, 15]], [i4, [5, 2, 1]], [f4e2m1fn, [7, 1]]]
inputs:
  x: Q[*dims]
  scale: f32[*dims]
  zero: Q[*dims]
graph:
  y: dequantize_linear(x, scale, zero, block_size=1)
