description: Integers beyond 32 bits. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(i64[2], [6431158919, -6431158920])
graph:
  y: x + 1
