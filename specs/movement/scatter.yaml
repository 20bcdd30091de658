description: Scatters, with indices that repeat, count from the end and lie out of range.
tags: [movement]
sweep:
  op, extents, picks, written:
    - [scatter_elements, [7, 17], [9, 13], [9, 13]]
    - [scatter_nd, [7, 3, 5], [13, 1], [13, 3, 5]]
    - [scatter_nd, [7, 7], [3, 17, 2], [3, 17]]
  reduction: [none, add, mul, min, max]
  T, I: [[f32, i64], [i8, i32], [f16, i8], [bf16, u8], [u32, u64]]
levels:
  default: {pick: pairwise, where: "T in [f32, i8, f16]"}
inputs:
  x: T[*extents]
  i: integers(I[*picks], -9 if signed(I) else 0, 9)
  updates: T[*written]
graph:
  y: op(x, i, updates, reduction=reduction)
