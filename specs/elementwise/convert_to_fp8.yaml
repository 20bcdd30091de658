description: The edge values of every dtype, converted to fp8.
tags: [elementwise]
sweep:
  T: [f32, i64, u8, f16, bool, i8, i16, i32, u16, u32, u64, bf16, f64, f8e4m3fn, f8e4m3fnuz,
      f8e5m2, f8e5m2fnuz]
  saturate: [false, true]
# Nearly all of an integer's edge values would overflow.
where: saturate or floating(T)
levels:
  default: {pick: all, where: T == f32}
inputs:
  x: edges(T[137])
graph:
  to_f8e4m3fn: convert(x, f8e4m3fn, saturate)
  to_f8e4m3fnuz: convert(x, f8e4m3fnuz, saturate)
  to_f8e5m2: convert(x, f8e5m2, saturate)
  to_f8e5m2fnuz: convert(x, f8e5m2fnuz, saturate)
outputs: [to_f8e4m3fn, to_f8e4m3fnuz, to_f8e5m2, to_f8e5m2fnuz]
