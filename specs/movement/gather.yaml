description: Gathers, with indices that repeat, count from the end and lie out of range.
tags: [movement]
sweep:
  op, extents, picks, argument:
    - [gather, [7, 17], [3, 5], 0]
    - [gather, [3, 7, 5], [], 1]
    - [gather, [5, 1, 7], [17], -1]
    - [gather_elements, [7, 17], [9, 13], 0]
    - [gather_elements, [3, 2, 7], [3, 1, 17], -1]
    - [gather_nd, [7, 5, 9], [3, 4, 2], 0]
    - [gather_nd, [3, 7, 5], [3, 17, 2], 1]
  T, I: [[f32, i64], [i8, i32], [f16, i8], [bf16, u8], [i64, u64], [bool, u32]]
levels:
  default: {where: "T in [f32, i8]"}
inputs:
  x: T[*extents]
  i: integers(I[*picks], -9 if signed(I) else 0, 9)
graph:
  y: op(x, i, argument)
