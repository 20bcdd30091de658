description: Tests of one value, and inversion, at the edges of each dtype.
tags: [elementwise]
sweep:
  - op: [isnan, isinf, isfinite, logical_not]
    T: [f32, f16, bf16, f64, f8e5m2]
  - op: [isnan, isfinite]
    T: [f8e4m3fn, f8e4m3fnuz, f8e5m2fnuz]
  - op: [invert, logical_not]
    T: [bool, i8, u16, i32, u64]
levels:
  default: {pick: all, where: T == f32 or (op == invert and bits(T) == 8)}
inputs:
  x: edges(T[41])
graph:
  y: op(x)
