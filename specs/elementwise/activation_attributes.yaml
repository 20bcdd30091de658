description: The activations away from their default attributes.
tags: [elementwise]
sweep:
  T: [f32, f16, bf16]
levels:
  default: {pick: first(1)}
inputs:
  x: uniform(T[7, 67], -7, 7)
graph:
  leaky: leaky_relu(x, alpha=-1.3)
  thresholded: thresholded_relu(x, alpha=-0.3)
  shrunk: shrink(x, lambd=1.5, bias=0.7)
  exponential: elu(x, alpha=2.1)
  scaled: selu(x, alpha=2, gamma=3)
  continuous: celu(x, alpha=0.3)
  gaussian: gelu(x, approximate=tanh)
  ramp: hard_sigmoid(x, alpha=0.3, beta=0.6)
  gated: swish(x, alpha=1.702)
outputs: [leaky, thresholded, shrunk, exponential, scaled, continuous, gaussian, ramp, gated]
