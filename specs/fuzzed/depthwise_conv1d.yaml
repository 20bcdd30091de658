description: Found by opspec fuzz. Vulkan's default target loses part of a depthwise convolution's last channel.
inputs:
  x: f32[2, 2, 3]
  w: f32[2, 1, 2]
graph:
  y: conv(x, w, groups=2)
