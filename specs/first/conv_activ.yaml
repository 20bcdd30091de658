description: >
  A 2D or 3D convolution followed by each of MIOpen's 11 activations, with the parameters and data
  of its fusion test. ../conv/miopen_conv_activ.yaml has that test's own sizes.
tags: [conv]
sweep:
  mode: [passthrough, logistic, tanh, relu, soft_relu, abs, power, clipped_relu, leaky_relu, elu, clamp]
  T: [f32, f16, bf16]
  layout: [NCHW, NHWC, NCDHW, NDHWC]
let:
  image: "[14, 10] if layout in [NCHW, NHWC] else [5, 8, 6]"
  filter: "[3] * len(image)"
levels:
  default: {pick: pairwise}
inputs:
  x: uniform(laid_out(T[2, 8, *image], layout), 0, 1)
  w: uniform(laid_out(T[16, 8, *filter], layout), -0.5, 0.5)
graph:
  features: conv(x, w, padding=1, layout=layout)
  y: activation(features, mode, alpha=0.5, beta=1, gamma=0.5)
