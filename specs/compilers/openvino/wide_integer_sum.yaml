description: A sum of i32 that f32 does not hold. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(i32[2], [16777216, 1])
graph:
  y: reduce_sum(x)
