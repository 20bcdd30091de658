description: Found by opspec fuzz. An argsort over a dynamic extent.
inputs:
  x: f32[dynamic(7)]
graph:
  y: argsort(x)
