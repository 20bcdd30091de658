description: Found by opspec fuzz. An argsort of a 4×4×4 tensor.
inputs:
  x: f32[4, 4, 4]
graph:
  y: argsort(x)
