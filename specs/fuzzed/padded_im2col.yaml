description: Found by opspec fuzz. Vulkan's default target adds this product to the bias 64 times.
inputs:
  x: f32[7, 1, 1, 1, 1]
  w: f32[3, 1, 1, 1, 1]
  bias: f32[3]
graph:
  y: conv(x, w, bias, padding=[[1, 0]], lowering=im2col)
