description: A convolution and a pool whose batch and image are not known at compile time.
tags: [language]
sweep:
  stride: [1, 2]
  N, H, W: [[1, 1, 1], [2, 8, 5], [3, 7, 17]]
inputs:
  x: f32[dynamic(N), 3, dynamic(H), dynamic(W)]
  w: f32[4, 3, 3, 3]
graph:
  y: conv(x, w, padding=1, stride=stride)
  pooled: max_pool(y, 3, stride=2, padding=1)
outputs: [y, pooled]
