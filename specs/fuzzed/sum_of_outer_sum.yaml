description: Found by opspec fuzz. A sum over a broadcast addition does not compile for Vulkan on NVIDIA.
inputs:
  a: f32[64, 1]
  b: f32[3]
graph:
  y: reduce_sum(b + a)
