sweep:
  T: [f32, f16]
  N: [128, 1000]
inputs:
  x: T[7, N]
graph:
  y: softmax(x)
