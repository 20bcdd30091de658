description: gemm with each operand transposed, and each way for c to broadcast.
tags: [products]
sweep:
  T: [f32, f16, i8, bf16]
  trans_a, trans_b, bias, alpha, beta:
    - [false, true, [9], 1, 1]
    - [true, false, [7, 1], -2, 3]
    - [true, true, [7, 9], 1, 0]
    - [false, false, [], 3, -1]
levels:
  default:
    pick: all
    where: [trans_a != trans_b, T != bf16]
inputs:
  a: T[33, 7] if trans_a else T[7, 33]
  b: T[9, 33] if trans_b else T[33, 9]
  c: T[*bias]
graph:
  y: gemm(a, b, c, alpha, beta, trans_a, trans_b)
