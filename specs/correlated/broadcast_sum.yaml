description: One rounding error, repeated by a broadcast and then summed.
tags: [correlated]
sweep:
  T: [f32, f16, bf16]
inputs:
  x: T[33, 19]
  w: T[19, 1]
graph:
  column: matmul(x, w)
  y: reduce_sum(broadcast(column, [33, 4099]), axes=[1])
