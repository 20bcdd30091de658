description: Found by opspec fuzz. Zero points of 4 bits, in rows that end inside a byte.
sweep:
  # 18 elements, since with AVX-512 up to 16 fit in one vector, which needs no mask.
  Q, dims: [[i4, [1, 15]], [i4, [9, 2, 1]], [f4e2m1fn, [7, 1]]]
inputs:
  x: Q[*dims]
  scale: f32[*dims]
  zero: Q[*dims]
graph:
  y: dequantize_linear(x, scale, zero, block_size=1)
