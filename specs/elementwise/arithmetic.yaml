description: Float arithmetic on random data, and on every pair of edge values.
tags: [elementwise]
sweep:
  op: [add, subtract, multiply, divide, floor_divide, maximum, minimum, prelu]
  T: [f32, f16, bf16, f64]
levels:
  default: {pick: all, where: T == f32 or op == multiply}
inputs:
  a: uniform(T[5, 67], -8, 8)
  b: uniform(T[5, 67], -8, 8)
  rows: edges(T[41, 1])
  columns: edges(T[41])
graph:
  y: op(a, b)
  at_edges: op(rows, columns)
outputs: [y, at_edges]
