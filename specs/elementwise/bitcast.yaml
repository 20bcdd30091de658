description: Bits read as another dtype.
tags: [elementwise]
sweep:
  T, U: [[f32, i32], [u16, bf16], [i8, u8], [f16, u16], [u32, f32], [f64, u64], [f16, bf16],
         [f8e5m2, i8], [u8, f8e4m3fnuz]]
levels:
  default: {pick: first(2)}
inputs:
  # Below the bit patterns of Inf and NaN.
  x: uniform(T[137], 0, 0.45 * 2 ** bits(T)) if not signed(T) else edges(T[137])
graph:
  y: bitcast(x, U)
