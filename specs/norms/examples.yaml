description: Each norm on numbers whose variance plus epsilon is a square.
tags: [norms, examples]
inputs:
  x: values(f32[1, 2, 2], [1, 7, -8, -2])
  four: values(f32[1, 4, 1], [1, 7, -8, -2])
  scale: values(f32[2], [10, 20])
  bias: values(f32[2], [1, 2])
  mean: values(f32[2], [3, -4])
  variance: values(f32[2], [3, 15])
graph:
  batch: batch_norm(x, scale, bias, mean, variance, epsilon=1)
  batch_channels_last: batch_norm(x, scale, bias, mean, variance, epsilon=1, layout=NWC)
  layer: layer_norm(x, scale, bias, epsilon=16)
  layer_of_two_axes: layer_norm(x, axis=1, epsilon=6.75)  # mean -0.5, variance 29.25
  rms: rms_norm(x, scale, axis=1, epsilon=70.5)  # mean square 29.5
  instance: instance_norm(x, scale, bias, epsilon=16)
  group: group_norm(four, [1, 2, 3, 4], groups=2, epsilon=16)
outputs: [batch, batch_channels_last, layer, layer_of_two_axes, rms, instance, group]
expect:
  batch: values(f32[1, 2, 2], [-9, 21, -18, 12])
  batch_channels_last: values(f32[1, 2, 2], [-9, 57, -54, 12])
  layer: values(f32[1, 2, 2], [-5, 14, -5, 14])
  layer_of_two_axes: values(f32[1, 2, 2], [0.25, 1.25, -1.25, -0.25])
  rms: values(f32[1, 2, 2], [1, 14, -8, -4])
  instance: values(f32[1, 2, 2], [-5, 7, -10, 14])
  group: values(f32[1, 4, 1], [-0.6, 1.2, -1.8, 2.4])
