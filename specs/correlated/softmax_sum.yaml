description: >
  The elements of a softmax share the error of its divisor. With widely spread logits, most
  terms are too small to change the sum that they are added to.
tags: [correlated]
sweep:
  T: [f32, f16, bf16]
  spread: [1, 6]
inputs:
  x: normal(T[7, 4099], 0, spread)
  rows: uniform(T[7], 0.5, 2)
graph:
  # Each sum is 1. The scale tells the rows apart.
  y: reduce_sum(softmax(x, axis=1), axes=[1]) * rows
