description: Found by opspec fuzz. A grouped, strided data gradient is wrong on Vulkan's default target.
inputs:
  dy: f32[1, 2, 1, 1]
  w: f32[2, 1, 2, 1]
graph:
  dx: conv_backward_data(dy, w, [1, 2, 2, 2], stride=2, groups=2)
