description: argmax and argmin. The data has few values, so most rows have ties.
tags: [reductions]
sweep:
  op: [argmax, argmin]
  T: [f32, bf16, u8, f16, f8e4m3fn, i8, i32, i64]
  last: [false, true]
  dims, axis, keepdims:
    - [[13, 65], 1, false]
    - [[7, 3, 11], 0, true]
levels:
  default:
    pick: pairwise
    where: T == f32 or T == bf16 or T == u8
inputs:
  x: integers(T[*dims], -6, 6) if signed(T) else integers(T[*dims], 122, 134)
graph:
  y: op(x, axis, keepdims, last)
