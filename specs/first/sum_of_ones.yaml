description: >
  Sixty-four ones add up to 64. A Vulkan target with another device's subgroup size gets this
  wrong, with no error.
tags: [reduction]
inputs:
  ones: full(f32[64], 1)
graph:
  total: reduce_sum(ones, axes=0)
expect:
  total: full(f32, 64)
