description: Quantization to and from fp8, worked out from the definitions.
tags: [elementwise]
inputs:
  x: values(f32[4], [1, 34, -38, 1000])
  q: values(f8e4m3fn[3], [0.5, -448, 18])
graph:
  saturated: quantize_linear(x, 2, dtype=f8e4m3fn)
  overflowed: quantize_linear(x, 2, dtype=f8e4m3fn, saturate=false)
  restored: dequantize_linear(q, 2.0)
outputs: [saturated, overflowed, restored]
expect:
  saturated: values(f8e4m3fn[4], [0.5, 16, -20, 448])
  overflowed: values(f8e4m3fn[4], [0.5, 16, -20, nan])
  restored: values(f32[3], [1, -896, 36])
