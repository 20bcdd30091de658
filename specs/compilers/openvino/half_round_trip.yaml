description: A value that is rounded to f16 and widened again. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(f32[2], [1.0001, -0.2534])
graph:
  y: convert(convert(x, f16), f32)
