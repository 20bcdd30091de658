description: fp8 converts to f32.
tags: [iree_faults]
inputs:
  x: values(f8e4m3fn[4], [0.5, -1, 18, 448])
graph:
  y: convert(x, f32)
expect:
  y: values(f32[4], [0.5, -1, 18, 448])
