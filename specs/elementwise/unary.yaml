description: Signs and roundings, on random data, on ties and at the edges of each dtype.
tags: [elementwise]
sweep:
  - op: [negative, abs, sign, square, floor, ceil, round, trunc]
    T: [f32, f16, bf16, f64]
  - op: [negative, abs, sign, square, relu]
    T: [i8, i16, i32, i64, u8, u32]
levels:
  default: {pick: all, where: T == f32 or (T == i8 and op != square)}
inputs:
  x: uniform(T[3, 67], -11 if signed(T) else 0, 11)
  e: edges(T[137])
graph:
  y: op(x)
  at_edges: op(e)
outputs: [y, at_edges]
