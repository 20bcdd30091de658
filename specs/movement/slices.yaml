description: Basic indexing, on an inner and an outer axis.
tags: [movement]
sweep:
  start, stop, step:
    - [1, 16, 1]
    - [-5, 99, 2]
    - [0, 17, 16]
    - [16, -99, -1]
    - [-2, 1, -1]
    - [8, 9, 1]
  T: [f32, i8, f16, bf16, i64, bool]
levels:
  default: {where: "T in [f32, i8]"}
inputs:
  x: T[17, 3, 17]
graph:
  inner: x[..., None, start:stop:step]
  outer: x[start:stop:step, -1]
outputs: [inner, outer]
