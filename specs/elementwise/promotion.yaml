description: Operands of two dtypes, and bare numbers, in the dtype that they have in common.
tags: [elementwise]
sweep:
  A, B:
    - [f16, bf16]
    - [i8, u8]
    - [i32, u32]
    - [i64, f16]
    - [f32, f64]
    - [bool, i8]
    - [u32, i64]
    - [i16, u64]
    - [f8e5m2, f8e4m3fn]
levels:
  default: {pick: first(3)}
inputs:
  a: A[3, 67]
  b: B[67]
graph:
  total: a + b
  ordered: a < b
  whole: b * 3
  fraction: a * 0.3 if bits(A) > 8 or not floating(A) else a * 2.0
outputs: [total, ordered, whole, fraction]
