description: Conversion and quantization, worked out from the definitions.
tags: [elementwise]
inputs:
  x: values(f32[6], [-300.5, -1.9, 2049, 2051, 70000, nan])
  i: values(i32[3], [-1, 200, 257])
  ones: values(f32[2], [1, -2])
  m: values(f32[2, 3], [[1, 3, 5], [-1000, -3, 1000]])
  q: values(u8[2, 3], [[0, 128, 255], [1, 2, 3]])
  row_scale: values(f32[2], [2, 0.5])
  row_zero: values(u8[2], [128, 1])
  block_scale: values(f32[2, 2], [[1, 4], [8, 2]])
graph:
  truncated: convert(x, i8)
  rounded: convert(x, f16)
  clamped: convert(x, f16, saturate=true)
  wrapped: convert(i, u8)
  saturated: convert(i, u8, saturate=true)
  raw: bitcast(ones, u32)
  per_tensor: quantize_linear(m, 2, dtype=i8)
  per_row: quantize_linear(m, row_scale, row_zero, axis=0)
  blocked: quantize_linear(m, block_scale, block_size=2, dtype=i16)
  restored: dequantize_linear(q, row_scale, row_zero, axis=0)
  unblocked: dequantize_linear(q, block_scale, block_size=2)
outputs: [truncated, rounded, clamped, wrapped, saturated, raw, per_tensor, per_row, blocked,
          restored, unblocked]
expect:
  truncated: values(i8[6], [-128, -1, 127, 127, 127, 0])
  rounded: values(f16[6], [-300.5, -1.900390625, 2048, 2052, inf, nan])
  clamped: values(f16[6], [-300.5, -1.900390625, 2048, 2052, 65504, nan])
  wrapped: values(u8[3], [255, 200, 1])
  saturated: values(u8[3], [0, 200, 255])
  raw: values(u32[2], [1065353216, 3221225472])
  per_tensor: values(i8[2, 3], [[0, 2, 2], [-128, -2, 127]])
  per_row: values(u8[2, 3], [[128, 130, 130], [0, 0, 255]])
  blocked: values(i16[2, 3], [[1, 3, 1], [-125, 0, 500]])
  restored: values(f32[2, 3], [[-256, 0, 254], [0, 0.5, 1]])
  unblocked: values(f32[2, 3], [[0, 128, 1020], [8, 16, 6]])
