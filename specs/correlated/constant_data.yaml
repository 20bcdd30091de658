description: Every term of a sum is the same, so every rounding leans the same way.
tags: [correlated]
sweep:
  T: [f32, f16, bf16]
inputs:
  x: full(T[5, 3001], 0.1)
  w: full(T[3001, 7], 0.7)
  rows: uniform(T[5, 1], 0.5, 2)
graph:
  # Each row has its own scale, so that the outputs are not constant too.
  total: reduce_sum(x * 0.3, axes=[1], keepdims=true) * rows
  product: matmul(x + 0.2, w) * rows
outputs: [total, product]
