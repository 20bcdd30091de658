description: A vector that is shrunk with antialiasing. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(f32[3], [1, 2, 6])
graph:
  y: resize(x, sizes=[1], mode=linear, antialias=true)
