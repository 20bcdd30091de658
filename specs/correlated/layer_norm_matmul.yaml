description: A layer norm written out op by op, whose rows share two errors each, then a matmul.
tags: [correlated]
sweep:
  T: [f32, f16, bf16]
inputs:
  x: normal(T[13, 257], 1, 2)
  gain: uniform(T[257], 0.5, 1.5)
  shift: uniform(T[257], -0.5, 0.5)
  w: uniform(T[257, 33], -0.1, 0.15)
graph:
  centred: x - reduce_mean(x, axes=[1], keepdims=true)
  variance: reduce_mean(centred * centred, axes=[1], keepdims=true)
  y: matmul(centred / sqrt(variance + 1e-3) * gain + shift, w)
