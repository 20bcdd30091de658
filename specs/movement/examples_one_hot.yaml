description: Indices from either end and out of range, with the result that the definition gives.
tags: [movement]
sweep:
  T: [f32, i32]
inputs:
  list: values(i64[4], [2, -3, 7, -7])
graph:
  hot: one_hot(list, 3, dtype=T)
expect:
  hot: values(T[4, 3], [[0, 0, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
