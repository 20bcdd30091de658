description: Sums that are far longer than a narrow accumulator could hold, and chosen accumulators.
tags: [reductions]
sweep:
  op, T, length, total, result:
    - [reduce_sum, f16, 4099, f32, f16]
    - [reduce_sum, bf16, 4099, f32, f32]
    - [reduce_sum, f16, 17, f16, f16]
    - [reduce_sum, bool, 257, i32, i32]
    - [reduce_mean, f32, 32771, f32, f32]
    - [reduce_mean, u8, 1031, f32, f32]
inputs:
  x: uniform(T[11, length], 0, 2) if floating(T) else T[11, length]
graph:
  y: op(x, 1, accumulate=total, out=result)
