description: >
  MIGraphX's conv_bn test: ResNet's first convolution, then batch normalisation as separate ops,
  each rounded to the test's dtype.
tags: [conv]
sweep:
  T: [f32, bf16]
inputs:
  image: T[1, 3, 224, 224]
  filters: T[64, 3, 7, 7]
constants:
  scale: uniform(T[64, 1, 1], 0, 1)
  bias: uniform(T[64, 1, 1], 0, 1)
  mean: uniform(T[64, 1, 1], 0, 1)
  variance: uniform(T[64, 1, 1], 0, 1)
graph:
  features: conv(image, filters, padding=3, stride=2)
  normalised: (features - mean) / pow(variance + 1e-5, 0.5)
  y: normalised * scale + bias
