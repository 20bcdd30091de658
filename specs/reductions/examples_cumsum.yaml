description: The four kinds of running sum.
tags: [reductions, examples]
inputs:
  x: values(f32[2, 3], [[1, 2, 3], [10, 20, 30]])
graph:
  down: cumsum(x, 0)
  before: cumsum(x, 1, exclusive=true)
  from_end: cumsum(x, 1, reverse=true)
  after: cumsum(x, -1, exclusive=true, reverse=true)
outputs: [down, before, from_end, after]
expect:
  down: values(f32[2, 3], [[1, 2, 3], [11, 22, 33]])
  before: values(f32[2, 3], [[0, 1, 3], [0, 10, 30]])
  from_end: values(f32[2, 3], [[6, 5, 3], [60, 50, 30]])
  after: values(f32[2, 3], [[5, 3, 0], [50, 30, 0]])
