description: >
  conv_bn in fp8. IREE rounds an f32 just under fp8's smallest normal to 0. That never shows here,
  whatever the seed: every value on the way is above 0.1.
tags: [conv, fp8]
include: normalised.yaml
sweep:
  form: [as_one_op, written_out]
  T: [f8e4m3fn, f8e4m3fnuz]
inputs:
  image: uniform(T[2, 1, 13, 11], 0.5, 6)
  filters: uniform(T[8, 1, 2, 2], 0.5, 3)
constants:
  scale: uniform(T[8], 0.5, 1)
  bias: uniform(T[8], 0.25, 1)
  mean: uniform(T[8], 0.125, 0.5)
  variance: uniform(T[8], 0.25, 1)
graph:
  y: form(conv(image, filters, stride=2), scale, bias, mean, variance, 0.25)
