description: Found by opspec fuzz. A top_k whose values are not used does not compile for Vulkan's default target.
inputs:
  x: f32[8, 4, 2]
graph:
  best, at: top_k(x, 2)
outputs: [at]
