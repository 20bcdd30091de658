description: Running products in each direction. The factors are near 1, so that the last ones count too.
tags: [reductions]
sweep:
  T: [f32, f16, i32, bf16, i8]
  exclusive: [false, true]
  reverse: [false, true]
  dims, axis:
    - [[3, 65], 1]
    - [[7, 2, 5], 0]
    - [[257], 0]
levels:
  default:
    pick: pairwise
    where: [T == f32 or T == f16 or T == i32, len(dims) > 1]
inputs:
  x: uniform(T[*dims], -1.25, -0.75) if floating(T) else integers(T[*dims], 1, 3)
graph:
  y: cumprod(x, axis, exclusive, reverse)
