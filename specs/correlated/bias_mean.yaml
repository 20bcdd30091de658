description: One bias rounds alike in each of the 10,000 elements of a mean.
tags: [correlated]
sweep:
  T: [f32, f16, bf16]
inputs:
  x: uniform(T[17, 10000], 1, 2)
  bias: uniform(T[17, 1], -0.25, 0.25)
graph:
  y: reduce_mean(x + bias, axes=[1])
