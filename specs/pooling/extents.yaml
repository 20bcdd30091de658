description: Pooling of images whose size the compiler does not know, and of an empty batch.
tags: [pooling, dynamic]
sweep:
  H, W: [[8, 5], [3, 9]]
inputs:
  x: f32[dynamic(2), 3, dynamic(H), dynamic(W)]
  empty: f32[0, 3, 4, 4]
graph:
  largest: max_pool(x, 3, 2, 1, ceil_mode=true)
  mean: avg_pool(x, 3, 2, same_upper)
  norm: lp_pool(x, 2)
  repeated: upsample(x, 2)
  nothing: avg_pool(max_pool(empty, 2), 2)
outputs: [largest, mean, norm, repeated, nothing]
