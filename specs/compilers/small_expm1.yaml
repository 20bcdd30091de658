description: Values at which exp(x) - 1 cancels. Found by opspec fuzz on PyTorch 2.13.
inputs:
  x: values(f32[2], [1.0e-5, -3.0e-6])
graph:
  y: expm1(x)
