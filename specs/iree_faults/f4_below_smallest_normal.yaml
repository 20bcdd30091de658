description: From 0.75 up to 1, a conversion to f4e2m1fn gives 1.
tags: [iree_faults]
inputs:
  x: values(f32[4], [0.7, 0.75, 0.9, 1])
graph:
  y: convert(x, f4e2m1fn)
