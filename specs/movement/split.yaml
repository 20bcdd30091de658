description: Equal parts with a shorter last one, and given sizes.
tags: [movement]
sweep:
  axis: [0, -1]
  T: [f32, i8, f16, bf16, i64, bool]
levels:
  default: {pick: first(2)}
inputs:
  x: T[17, 3, 17]
graph:
  a, b, c: split(x, 3, axis)
  d, e, f: split(x, sizes=[1, 0, 16], axis=axis)
outputs: [a, b, c, d, e, f]
