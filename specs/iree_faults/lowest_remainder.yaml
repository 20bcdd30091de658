description: The remainder of the lowest integer is negative.
tags: [iree_faults]
inputs:
  a: values(i32[2], [-2147483648, -7])
  b: values(i32[2], [3, 3])
graph:
  y: fmod(a, b)
expect:
  y: values(i32[2], [-2, -1])
