description: Comparisons and truth values of every pair of edge values.
tags: [elementwise]
sweep:
  op: [less, less_equal, greater, greater_equal, equal, not_equal, logical_and, logical_or,
       logical_xor]
  T: [f32, f16, bf16, i64, u8, bool]
levels:
  default: {pick: all, where: T == f32 or (op == less and bits(T) != 16)}
inputs:
  a: edges(T[41, 1])
  b: edges(T[41])
graph:
  y: op(a, b)
