description: sort and argsort. The data has few values, so an order that is not stable shows.
tags: [reductions]
sweep:
  op: [sort, argsort]
  T: [f32, bf16, u8, f16, i32, f8e4m3fn]
  descending: [false, true]
  dims, axis: [[[5, 67], -1], [[9, 3, 2], 0]]
levels:
  default: {pick: pairwise, where: T == f32 or T == bf16 or T == u8}
inputs:
  x: integers(T[*dims], -12, 12) if signed(T) else integers(T[*dims], 116, 140)
graph:
  y: op(x, axis, descending)
