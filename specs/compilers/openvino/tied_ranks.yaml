description: Equal elements, which must keep their order. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: full(f32[7], 0)
graph:
  y: argsort(x)
