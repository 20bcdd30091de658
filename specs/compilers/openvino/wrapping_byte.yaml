description: A sum of i8 that overflows. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(i8[2], [64, 100])
graph:
  y: x + x
