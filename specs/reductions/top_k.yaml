description: top_k with ties, from one element to a whole sort.
tags: [reductions]
sweep:
  T: [f32, f16, u8, bf16, i32, i64, f8e4m3fn]
  largest: [true, false]
  dims, axis, k:
    - [[5, 67], 1, 7]
    - [[9, 11], 0, 9]
    - [[17, 2, 3], -1, 1]
levels:
  default:
    pick: pairwise
    where: [T == f32 or T == f16 or T == u8, k > 1]
inputs:
  x: integers(T[*dims], -12, 12) if signed(T) else integers(T[*dims], 116, 140)
graph:
  best, best_at: top_k(x, k, axis, largest)
outputs: [best, best_at]
