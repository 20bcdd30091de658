description: The case failing[f32-exp].
inputs:
  x: f32[7]
graph:
  y: exp(x)
tolerance:
  f32:
    scale: 0.0
