description: A cubic filter that reaches outside. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(f32[3], [1, 2, 3])
graph:
  y: resize(x, 0.5, mode=cubic, exclude_outside=true)
