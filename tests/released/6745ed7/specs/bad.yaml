inputs:
  x: f32[2, 3]
graph:
  y: x @ x
