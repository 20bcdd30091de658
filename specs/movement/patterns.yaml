description: Tensors that are made from their own indices.
tags: [movement]
sweep:
  op, argument: [[iota, 0], [iota, -1], [eye, 0], [eye, -2]]
  T: [f32, i8, f16, bf16, i64, u32, bool]
levels:
  default: {where: "T in [f32, i8]"}
graph:
  y: op(T[3, 9, 17], argument)
