description: Ties, NaN and the lowest values in top_k.
tags: [reductions, examples]
inputs:
  x: values(f32[2, 4], [[3, 7, 7, 3], [-inf, nan, -inf, 2]])
graph:
  high, high_at: top_k(x, 3)
  low, low_at: top_k(x, 4, largest=false)
outputs: [high, high_at, low, low_at]
expect:
  high: values(f32[2, 3], [[7, 7, 3], [nan, 2, -inf]])
  high_at: values(i64[2, 3], [[1, 2, 0], [1, 3, 0]])
  low: values(f32[2, 4], [[3, 3, 7, 7], [-inf, -inf, 2, nan]])
  low_at: values(i64[2, 4], [[0, 3, 1, 2], [0, 2, 3, 1]])
