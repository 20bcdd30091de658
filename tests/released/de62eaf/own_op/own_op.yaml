sweep:
  T: [f32, f16]
inputs:
  x: uniform(T[3, 67], -8, 8)
graph:
  y: cube_root(x, gain=2)
