description: The product of two vectors of i8. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  a: i8[3]
  b: i8[3]
graph:
  y: a @ b
