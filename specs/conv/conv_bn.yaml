description: A convolution, then batch normalisation as one op and as separate ops.
tags: [conv]
include: normalised.yaml
sweep:
  form: [as_one_op, written_out]
  T: [f32, f16, bf16]
  size: [30, 224]
levels:
  default: {pick: all, where: size == 30}
  full: {pick: all}
inputs:
  image: T[1, 3, size, size]
  filters: T[64, 3, 7, 7]
constants:
  scale: uniform(T[64], 0, 1)
  bias: uniform(T[64], 0, 1)
  mean: uniform(T[64], 0, 1)
  variance: uniform(T[64], 0, 1)
graph:
  y: form(conv(image, filters, padding=3, stride=2), scale, bias, mean, variance, 1e-5)
