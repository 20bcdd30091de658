description: A stack of small matrices times one matrix. Found by opspec fuzz.
tags: [iree_faults]
inputs:
  x: f32[2, 6, 1]
  m: f32[1, 1]
graph:
  y: x @ m
