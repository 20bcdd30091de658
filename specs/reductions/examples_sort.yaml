description: Ties, NaN and infinities in sort and argsort.
tags: [reductions, examples]
inputs:
  x: values(f32[2, 4], [[7, 3, 7, 3], [-inf, nan, -inf, 2]])
graph:
  up: sort(x)
  up_at: argsort(x)
  down: sort(x, descending=true)
  down_at: argsort(x, descending=true)
outputs: [up, up_at, down, down_at]
expect:
  up: values(f32[2, 4], [[3, 3, 7, 7], [-inf, -inf, 2, nan]])
  up_at: values(i64[2, 4], [[1, 3, 0, 2], [0, 2, 3, 1]])
  down: values(f32[2, 4], [[7, 7, 3, 3], [nan, 2, -inf, -inf]])
  down_at: values(i64[2, 4], [[0, 2, 1, 3], [1, 3, 0, 2]])
