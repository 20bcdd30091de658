description: expm1 keeps its relative accuracy near 0.
tags: [iree_faults]
let: {op: expm1, T: f64}
inputs:
  x: values(T[2], [1.0e-10, 1])
graph:
  y: op(x)
expect:
  y: values(T[2], [1.00000000005e-10, 1.718281828459045])
