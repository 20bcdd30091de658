description: Joining tensors.
tags: [movement]
sweep:
  op: [concat, stack]
  axis: [0, 1, -1]
  T: [f32, i8, f16, bool, bf16, i64]
levels:
  default: {pick: pairwise, where: "bits(T) == 8 or T == f32"}
let:
  first: [3, 5, 17]
  second: first if op == stack else [[1, 5, 17], [3, 2, 17], [3, 5, 1]][axis]
inputs:
  a: T[*first]
  b: T[*second]
  c: T[*first]
graph:
  y: op([a, b, c], axis)
