description: The activations, against values from their definitions.
tags: [elementwise]
inputs:
  x: values(f32[5], [-4, -1, 0, 0.5, 2])
graph:
  relu_x: relu(x)
  leaky_relu_x: leaky_relu(x)
  prelu_x: prelu(x, 0.25)
  thresholded_relu_x: thresholded_relu(x)
  shrink_x: shrink(x, lambd=1, bias=0.5)
  elu_x: elu(x, alpha=2)
  selu_x: selu(x)
  celu_x: celu(x, alpha=2)
  gelu_x: gelu(x)
  sigmoid_x: sigmoid(x)
  hard_sigmoid_x: hard_sigmoid(x)
  swish_x: swish(x)
  hard_swish_x: hard_swish(x)
  softplus_x: softplus(x)
  softsign_x: softsign(x)
  mish_x: mish(x)
  gelu_tanh: gelu(x, approximate=tanh)
outputs: [relu_x, leaky_relu_x, prelu_x, thresholded_relu_x, shrink_x, elu_x, selu_x, celu_x,
          gelu_x, sigmoid_x, hard_sigmoid_x, swish_x, hard_swish_x, softplus_x, softsign_x, mish_x,
          gelu_tanh]
expect:
  relu_x: values(f32[5], [0, 0, 0, 0.5, 2])
  leaky_relu_x: values(f32[5], [-0.04, -0.01, 0, 0.5, 2])
  prelu_x: values(f32[5], [-1, -0.25, 0, 0.5, 2])
  thresholded_relu_x: values(f32[5], [0, 0, 0, 0, 2])
  shrink_x: values(f32[5], [-3.5, 0, 0, 0, 1.5])
  elu_x: values(f32[5], [-1.96336872, -1.26424112, 0, 0.5, 2])
  selu_x: values(f32[5], [-1.72589863, -1.11133074, 0, 0.525350494, 2.10140197])
  celu_x: values(f32[5], [-1.72932943, -0.786938681, 0, 0.5, 2])
  gelu_x: values(f32[5], [-0.000126684967, -0.158655254, 0, 0.345731231, 1.95449974])
  sigmoid_x: values(f32[5], [0.01798621, 0.268941421, 0.5, 0.622459331, 0.880797078])
  hard_sigmoid_x: values(f32[5], [0, 0.3, 0.5, 0.6, 0.9])
  swish_x: values(f32[5], [-0.0719448398, -0.268941421, 0, 0.311229666, 1.76159416])
  hard_swish_x: values(f32[5], [0, -0.333333333, 0, 0.291666667, 1.66666667])
  softplus_x: values(f32[5], [0.0181499279, 0.313261688, 0.693147181, 0.974076984, 2.12692801])
  softsign_x: values(f32[5], [-0.8, -0.5, 0, 0.333333333, 0.666666667])
  mish_x: values(f32[5], [-0.0725917408, -0.303401461, 0, 0.375245211, 1.94395896])
  gelu_tanh: values(f32[5], [-7.02459482e-5, -0.158808009, 0, 0.34571401, 1.95459769])
