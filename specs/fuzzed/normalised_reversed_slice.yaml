description: Found by opspec fuzz. CUDA reads a reversed, strided slice wrongly inside a norm.
inputs:
  x: f32[2, 2, 2, 2]
graph:
  y: layer_norm(x[:, ::-1, ::2, :], axis=1)
