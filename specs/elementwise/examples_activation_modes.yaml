description: MIOpen's modes, against values from their definitions.
tags: [elementwise]
inputs:
  x: values(f32[5], [-4, -1, 0, 0.5, 2])
graph:
  passthrough_x: activation(x, passthrough, alpha=0.25, beta=1.5, gamma=3)
  logistic_x: activation(x, logistic, alpha=0.25, beta=1.5, gamma=3)
  tanh_x: activation(x, tanh, alpha=0.25, beta=1.5, gamma=3)
  relu_x: activation(x, relu, alpha=0.25, beta=1.5, gamma=3)
  soft_relu_x: activation(x, soft_relu, alpha=0.25, beta=1.5, gamma=3)
  abs_x: activation(x, abs, alpha=0.25, beta=1.5, gamma=3)
  power_x: activation(x, power, alpha=0.25, beta=1.5, gamma=3)
  clipped_relu_x: activation(x, clipped_relu, alpha=0.25, beta=1.5, gamma=3)
  leaky_relu_x: activation(x, leaky_relu, alpha=0.25, beta=1.5, gamma=3)
  elu_x: activation(x, elu, alpha=0.25, beta=1.5, gamma=3)
  clamp_x: activation(x, clamp, alpha=0.25, beta=1.5, gamma=3)
outputs: [passthrough_x, logistic_x, tanh_x, relu_x, soft_relu_x, abs_x, power_x, clipped_relu_x,
          leaky_relu_x, elu_x, clamp_x]
expect:
  passthrough_x: values(f32[5], [-4, -1, 0, 0.5, 2])
  logistic_x: values(f32[5], [0.01798621, 0.268941421, 0.5, 0.622459331, 0.880797078])
  tanh_x: values(f32[5], [-1.14239123, -0.367377994, 0, 0.186529503, 0.693175736])
  relu_x: values(f32[5], [0, 0, 0, 0.5, 2])
  soft_relu_x: values(f32[5], [0.0181499279, 0.313261688, 0.693147181, 0.974076984, 2.12692801])
  abs_x: values(f32[5], [4, 1, 0, 0.5, 2])
  power_x: values(f32[5], [0, 0, 0.015625, 1, 34.328125])
  clipped_relu_x: values(f32[5], [0, 0, 0, 0.25, 0.25])
  leaky_relu_x: values(f32[5], [-1, -0.25, 0, 0.5, 2])
  elu_x: values(f32[5], [-0.24542109, -0.15803014, 0, 0.5, 2])
  clamp_x: values(f32[5], [0.25, 0.25, 0.25, 0.5, 1.5])
