description: A finite value is its own remainder by Inf.
tags: [iree_faults]
inputs:
  a: values(f32[2], [1.5, 7])
  b: values(f32[2], [inf, 4])
graph:
  y: fmod(a, b)
expect:
  y: values(f32[2], [1.5, 3])
