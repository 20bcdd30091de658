inputs:
  x: f32[7]
graph:
  y: exp(x)
tolerance:
  f32: {scale: 0}
