description: Operands of different shapes, down to rank 0 and no elements.
tags: [elementwise]
sweep:
  left, right:
    - [[], []]
    - [[], [17]]
    - [[5, 1], [1, 33]]
    - [[2, 1, 3, 1, 5], [7, 1, 2, 1]]
    - [[0, 3], [3]]
    - [[1], [1, 1, 1]]
    - [[3, 1], [0]]
    - [[4099], [1]]
  T: [f32, f16]
levels:
  default: {pick: first(5), where: T == f32}
inputs:
  a: uniform(T[*left], 2, 3)
  b: uniform(T[*right], 0.5, 1)
graph:
  y: exp(a - b)
