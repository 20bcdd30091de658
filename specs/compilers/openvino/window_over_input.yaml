description: A window that is longer than its input, with `ceil_mode`. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: f32[1, 1, 1]
graph:
  y: avg_pool(x, 2, ceil_mode=true)
