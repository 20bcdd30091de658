description: Found by opspec fuzz. A bf16 or fp8 matmul of this width does not compile for Vulkan.
sweep:
  T: [bf16, f8e4m3fn]
inputs:
  a: integers(T[2, 2], 1, 4)
  b: integers(T[2, 16], 1, 4)
graph:
  y: a @ b
