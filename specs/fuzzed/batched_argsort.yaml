description: Found by opspec fuzz.
inputs:
  x: f32[4, 4, 4]
graph:
  y: argsort(x)
