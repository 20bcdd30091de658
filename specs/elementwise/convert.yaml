description: The edge values of every dtype, converted to every dtype but bf16 and fp8.
tags: [elementwise]
sweep:
  T: [f32, i64, u8, f16, bool, i8, i16, i32, u16, u32, u64, bf16, f64, f8e4m3fn, f8e4m3fnuz,
      f8e5m2, f8e5m2fnuz]
  saturate: [false, true]
levels:
  default: {pick: first(3)}
inputs:
  x: edges(T[137])
graph:
  to_bool: convert(x, bool, saturate)
  to_i8: convert(x, i8, saturate)
  to_i16: convert(x, i16, saturate)
  to_i32: convert(x, i32, saturate)
  to_i64: convert(x, i64, saturate)
  to_u8: convert(x, u8, saturate)
  to_u16: convert(x, u16, saturate)
  to_u32: convert(x, u32, saturate)
  to_u64: convert(x, u64, saturate)
  # Nearly all of a wide integer's edge values would overflow.
  to_f16: convert(x, f16, saturate or not floating(T))
  to_f32: convert(x, f32, saturate)
  to_f64: convert(x, f64, saturate)
outputs: [to_bool, to_i8, to_i16, to_i32, to_i64, to_u8, to_u16, to_u32, to_u64, to_f16, to_f32, to_f64]
