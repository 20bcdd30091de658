description: NaN differs from itself.
tags: [iree_faults]
inputs:
  x: values(f32[2], [nan, 1])
graph:
  y: x != x
expect:
  y: values(bool[2], [true, false])
