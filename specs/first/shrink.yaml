description: >
  MIGraphX's shrink test: x + 1.5 below -1.5, x - 1.5 above 1.5, and 0 between, from masks and f32
  scalars that promote every dtype. Integers truncate toward zero on the way back.
tags: [elementwise]
sweep:
  T: [f64, f32, f16, bf16, i64, i32, i16, i8, u64, u32, u16, u8]
let:
  sign: -1 if signed(T) else 1
  half: 0.5 if floating(T) else 0
inputs:
  x: values(T[2, 3], [3 * sign, 2 * sign, sign, 0, 1, 2])
constants:
  threshold: full(f32, 1.5)
  offset: full(f32, 1.5)
graph:
  is_low: x < -threshold
  is_high: logical_and(logical_not(is_low), x > threshold)
  raised: convert(is_low, T) * (x + offset)
  lowered: convert(is_high, T) * (x - offset)
  y: convert(raised + lowered, T)
expect:
  y: values(T[2, 3], [(1 + half) * sign, half * sign, 0, 0, 0, half])
