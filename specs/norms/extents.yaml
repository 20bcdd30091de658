description: Norms over extents that the compiler does not know, down to one element, and over none.
tags: [norms, dynamic]
sweep:
  N, W: [[2, 17], [3, 1]]
inputs:
  x: f32[dynamic(N), 4, dynamic(W)]
  scale: uniform(f32[4], 0.5, 2)
  bias: f32[4]
  empty: f32[2, 4, 0]
graph:
  batch: batch_norm(x, scale, bias, bias, scale)
  layer: layer_norm(x, axis=1)
  rms: rms_norm(x)
  instance: instance_norm(x, scale, bias)
  group: group_norm(x, scale, bias, groups=2)
  local: lrn(x, 3, alpha=1)
  nothing: group_norm(layer_norm(empty), groups=2)
outputs: [batch, layer, rms, instance, group, local, nothing]
