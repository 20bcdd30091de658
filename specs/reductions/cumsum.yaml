description: Running sums in each direction, along inner and outer axes.
tags: [reductions]
sweep:
  T: [f32, f16, i8, bf16, i64]
  exclusive: [false, true]
  reverse: [false, true]
  dims, axis:
    - [[3, 65], 1]
    - [[7, 2, 5], 0]
    - [[257], 0]
levels:
  default:
    pick: pairwise
    where: [T == f32 or T == f16 or T == i8, len(dims) > 1]
inputs:
  x: T[*dims]
graph:
  y: cumsum(x, axis, exclusive, reverse)
