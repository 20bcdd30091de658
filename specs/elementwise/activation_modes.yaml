description: MIOpen's eleven activation modes.
tags: [elementwise]
sweep:
  mode: [passthrough, logistic, tanh, relu, soft_relu, abs, power, clipped_relu, leaky_relu, elu,
         clamp]
  T: [f32, f16, bf16]
levels:
  default: {pick: all, where: T == f32}
inputs:
  x: uniform(T[2, 3, 5, 17], -4, 4)
  e: edges(T[41])
graph:
  y: activation(x, mode, alpha=0.3, beta=1.7, gamma=0.6)
  at_edges: activation(e, mode, alpha=0.3, beta=0.9, gamma=0.6)
outputs: [y, at_edges]
