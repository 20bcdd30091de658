description: Found by opspec fuzz. Vulkan's default target races on a softmax over a short leading axis.
inputs:
  x: f32[2, 2, 3, 2]
graph:
  y: softmax(x, axis=0)
