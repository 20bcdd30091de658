description: Found by opspec fuzz. Vulkan on NVIDIA misplaces bools that are computed into their padding.
inputs:
  x: bool[32, 4]
graph:
  y: pad(logical_not(x), 2)
