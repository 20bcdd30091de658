description: The softmax family. Logits near 100 overflow unless the maximum is taken off first.
tags: [reductions]
sweep:
  op: [softmax, log_softmax, hardmax]
  T: [f32, f16, bf16, f64, f8e4m3fn]
  dims, axis, centre:
    - [[3, 65], -1, 0]
    - [[5, 7, 3], 1, 100]
    - [[257, 2], 0, -100]
levels:
  default:
    pick: pairwise
    where: bits(T) == 16 or T == f32
inputs:
  x: uniform(T[*dims], centre - 4, centre + 4)
graph:
  y: op(x, axis)
