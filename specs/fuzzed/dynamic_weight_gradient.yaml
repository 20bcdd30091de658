description: Found by opspec fuzz. A strided weight gradient with dynamic extents does not compile for CUDA.
inputs:
  x: f32[1, 1, 1]
  dy: f32[1, dynamic(1), dynamic(1)]
graph:
  dw: conv_backward_weights(x, dy, [1, 1, 1], stride=2)
