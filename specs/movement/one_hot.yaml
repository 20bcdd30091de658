description: The new axis first, between and last.
tags: [movement]
sweep:
  axis, T: [[0, f32], [1, bool], [-1, f16], [-2, i64], [-1, bf16]]
inputs:
  i: integers(i32[5, 17], -9, 9)
graph:
  y: one_hot(i, 7, axis, T)
