description: A window of an even size, which reaches further up than down.
tags: [norms, examples]
inputs:
  x: values(f32[1, 4, 1], [1, 7, -8, -2])
graph:
  local: lrn(x, 2, alpha=2, beta=1, bias=12)  # sums of squares 50, 113, 68, 4
expect:
  local: values(f32[1, 4, 1], [1 / 62, 0.056, -0.1, -0.125])
