description: Two constants that are added one after the other. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: full(f32[2], -100000000)
constants:
  small: values(f32[2], [1, 2])
graph:
  y: x + 100000000 + small
