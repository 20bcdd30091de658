description: Vectors, and stacks of matrices whose leading axes broadcast.
tags: [products]
sweep:
  T: [f32, f16, u8]
  left, right:
    - [[17], [17]]
    - [[5, 17], [17]]
    - [[17], [17, 5]]
    - [[9], [2, 3, 9, 5]]
    - [[2, 1, 5, 9], [3, 9, 7]]
    - [[3, 5, 9], [9, 1]]
levels:
  default:
    pick: all
    where: T == f32
inputs:
  a: T[*left]
  b: T[*right]
graph:
  y: matmul(a, b)
