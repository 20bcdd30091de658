description: Each mode, with uneven sides, more padding than elements, and cropping.
tags: [movement]
sweep:
  mode: [constant, reflect, edge, wrap]
  extents, padding:
    - [[2, 5, 17], [[0, 0], [1, 2], [3, 0]]]
    - [[3, 1, 2], [[7, 8], [2, 1], [0, 5]]]
    - [[7, 9], [[-2, 3], [1, -4]]]
  T: [f32, i8, f16, bf16, i64, bool]
levels:
  default: {pick: pairwise, where: "T in [f32, i8, f16]"}
inputs:
  x: T[*extents]
graph:
  y: pad(x, padding, mode, value=1)
