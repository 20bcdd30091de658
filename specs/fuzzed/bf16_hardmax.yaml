description: Found by opspec fuzz. A comparison's result as bf16 does not compile for Vulkan.
inputs:
  x: bf16[2]
graph:
  y: hardmax(x)
