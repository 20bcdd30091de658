description: A mean of integers that ends in a half. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(i32[2], [1, 2])
graph:
  y: reduce_mean(x)
