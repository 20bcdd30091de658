description: Found by opspec fuzz. An i64 addition of this size does not compile for Vulkan.
inputs:
  x: i64[3, 4, 8, 8]
graph:
  y: 3 + x
