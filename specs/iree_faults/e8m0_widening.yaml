description: A power-of-two scale keeps its value in f32. Found by opspec fuzz.
tags: [iree_faults]
inputs:
  x: values(f8e8m0fnu[4], [0.25, 0.5, 1, 2])
graph:
  y: convert(x, f32)
