description: A layer norm whose bias has the rows' axis. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: f32[2, 3]
  bias: f32[2, 3]
graph:
  y: layer_norm(x, bias=bias)
