description: Found by opspec fuzz. A 64-bit scalar added to 64 elements does not compile for Vulkan.
inputs:
  a: u64
  b: u64[64]
graph:
  y: a + b
