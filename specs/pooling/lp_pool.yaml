description: Norms other than the Euclidean, of data with zeros and negative numbers.
tags: [pooling]
sweep:
  p: [1, 3]
inputs:
  x: integers(f32[2, 3, 17], -2, 2)
graph:
  y: lp_pool(x, 2, p=p)
