description: A scalar that is broadcast to no axes. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: f32
graph:
  y: broadcast(x, [])
