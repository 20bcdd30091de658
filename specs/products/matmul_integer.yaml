description: 8-bit products with zero points, for the whole tensor or for each row and column.
tags: [products]
sweep:
  A, B, batch, rows, columns:
    - [u8, u8, [], [], []]
    - [i8, i8, [3], [], []]
    - [u8, i8, [], [7], [9]]
let:
  a_low: -128 if signed(A) else 0
  b_low: -128 if signed(B) else 0
inputs:
  a: integers(A[*batch, 7, 33], a_low, a_low + 255)
  b: integers(B[33, 9], b_low, b_low + 255)
  a_zero: integers(A[*rows], a_low, a_low + 255)
  b_zero: integers(B[*columns], b_low, b_low + 255)
graph:
  y: matmul_integer(a, b, a_zero, b_zero)
