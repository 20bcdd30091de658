description: What avg_pool divides by, where a window meets both the padding and the end.
tags: [pooling]
sweep:
  count_include_pad: [false, true]
  ceil_mode: [false, true]
inputs:
  x: f32[1, 3, 6, 7]
graph:
  y: avg_pool(x, 3, [2, 4], 1, count_include_pad=count_include_pad, ceil_mode=ceil_mode)
