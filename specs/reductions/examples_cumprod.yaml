description: The four kinds of running product, and the gradient of rows with no zero, one and two.
tags: [reductions, examples]
inputs:
  x: values(f32[3, 4], [[1, 2, 3, 4], [2, 0, 3, 5], [3, 0, 2, 0]])
graph:
  along: cumprod(x, 1)
  before: cumprod(x, 0, exclusive=true)
  from_end: cumprod(x, 1, reverse=true)
  after: cumprod(x, -1, exclusive=true, reverse=true)
  dx: grad(reduce_sum(along), x)
outputs: [along, before, from_end, after, dx]
expect:
  along: values(f32[3, 4], [[1, 2, 6, 24], [2, 0, 0, 0], [3, 0, 0, 0]])
  before: values(f32[3, 4], [[1, 1, 1, 1], [1, 2, 3, 4], [2, 0, 9, 20]])
  from_end: values(f32[3, 4], [[24, 24, 12, 4], [0, 0, 15, 5], [0, 0, 0, 0]])
  after: values(f32[3, 4], [[24, 12, 4, 1], [0, 15, 5, 1], [0, 0, 0, 1]])
  dx: values(f32[3, 4], [[33, 16, 10, 6], [1, 38, 0, 0], [1, 9, 0, 0]])
