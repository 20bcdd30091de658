description: Ties and NaN in argmax, argmin and hardmax.
tags: [reductions, examples]
inputs:
  x: values(f32[2, 4], [[3, 7, 7, 3], [9, -1, 2, -1]])
  odd: values(f32[2, 4], [[1, nan, inf, nan], [-inf, -inf, -inf, -inf]])
graph:
  first_largest: argmax(x, 1)
  last_largest: argmax(x, 1, keepdims=true, select_last_index=true)
  flat_largest: argmax(x)
  first_smallest: argmin(x, 1)
  last_smallest: argmin(x, -1, select_last_index=true)
  nan_is_largest: argmax(odd, 1)
  nan_is_smallest: argmin(odd, 1, select_last_index=true)
  winners: hardmax(x)
outputs: [first_largest, last_largest, flat_largest, first_smallest, last_smallest, nan_is_largest,
  nan_is_smallest, winners]
expect:
  first_largest: values(i64[2], [1, 0])
  last_largest: values(i64[2, 1], [2, 0])
  flat_largest: values(i64, [4])
  first_smallest: values(i64[2], [0, 1])
  last_smallest: values(i64[2], [3, 3])
  nan_is_largest: values(i64[2], [1, 0])
  nan_is_smallest: values(i64[2], [3, 3])
  winners: values(f32[2, 4], [[0, 1, 0, 0], [1, 0, 0, 0]])
