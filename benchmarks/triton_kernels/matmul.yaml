sweep:
  K: [512, 1000]
inputs:
  a: f16[70, K]
  b: f16[K, 50]
graph:
  y: a @ b
