description: Found by opspec fuzz. A sum over a broadcast addition fails on NVIDIA, in Vulkan and CUDA.
inputs:
  a: f32[64, 1]
  b: f32[3]
graph:
  y: reduce_sum(b + a)
