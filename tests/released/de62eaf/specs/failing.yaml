sweep:
  T, op: [[f32, exp], [f64, tanh], [f64, negative]]
inputs:
  x: T[7]
graph:
  y: op(x)
tolerance:
  f32: {scale: 0}
