description: Math functions that a backend has no code for.
tags: [iree_faults]
sweep:
  op, T: [[erf, f64], [tanh, f64], [log10, f32]]
inputs:
  x: values(T[4], [0.25, 0.5, 2, 3])
graph:
  y: op(x)
