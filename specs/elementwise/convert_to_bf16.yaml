description: The edge values of every dtype, converted to bf16.
tags: [elementwise]
sweep:
  T: [f32, i64, u8, f16, bool, i8, i16, i32, u16, u32, u64, bf16, f64, f8e4m3fn, f8e4m3fnuz,
      f8e5m2, f8e5m2fnuz]
levels:
  default: {pick: all, where: T == f32}
inputs:
  x: edges(T[137])
graph:
  y: convert(x, bf16)
  clamped: convert(x, bf16, saturate=true)
outputs: [y, clamped]
