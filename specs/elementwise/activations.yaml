description: The activations around their bends, and at the edges of each dtype.
tags: [elementwise]
sweep:
  op: [relu, leaky_relu, thresholded_relu, shrink, elu, selu, celu, gelu, sigmoid, hard_sigmoid,
       swish, hard_swish, softplus, softsign, mish]
  T: [f32, f16, bf16]
levels:
  default: {pick: all, where: T == f32 or op == gelu}
inputs:
  x: uniform(T[7, 67], -7, 7)
  e: edges(T[41])
graph:
  y: op(x)
  at_edges: op(e)
outputs: [y, at_edges]
