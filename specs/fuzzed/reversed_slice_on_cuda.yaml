description: Found by opspec fuzz. CUDA reads a reversed slice with the wrong strides.
sweep:
  extent: [static, dynamic]
inputs:
  x: f32[4, 15, 16] if extent == "static" else f32[1, 2, dynamic(2)]
graph:
  y: x[:, :14][:, ::-1] if extent == "static" else x[::-1, :, :-1]
