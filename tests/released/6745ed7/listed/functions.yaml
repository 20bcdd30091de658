sweep:
  op: [exp, tanh]
inputs:
  x: f64[4]
graph:
  y: op(x)
