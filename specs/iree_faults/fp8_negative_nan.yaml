description: Both of f8e4m3fn's NaNs, 0x7F and 0xFF, widen to NaN.
tags: [iree_faults]
inputs:
  raw: values(u8[3], [127, 255, 56])
graph:
  y: convert(bitcast(raw, f8e4m3fn), f32)
expect:
  y: values(f32[3], [nan, nan, 1])
