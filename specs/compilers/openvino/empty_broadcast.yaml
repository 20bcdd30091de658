description: A broadcast of nothing. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: f32[0]
graph:
  y: broadcast(x, [0])
