description: Found by opspec fuzz. A bf16 matmul whose width fills a vector does not compile for Vulkan.
inputs:
  a: bf16[2, 2]
  b: bf16[2, 16]
graph:
  y: matmul(a, b, out=f32)
