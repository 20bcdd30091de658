description: Products with a chosen accumulator and result.
tags: [products]
sweep:
  T, total, result:
    - [f16, f16, f16]
    - [bf16, f32, f32]
    - [f8e5m2, f32, f16]
    - [i8, i32, i8]
    - [i8, f32, f32]
inputs:
  a: T[5, 19]
  b: T[19, 9]
graph:
  y: matmul(a, b, accumulate=total, out=result)
