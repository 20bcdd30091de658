description: Values at which exp(x) - 1 cancels. Found by opspec fuzz on PyTorch 2.13.
inputs:
  # 8 elements, since with AVX-512 Inductor does not vectorize a loop over 2.
  x: values(f32[8], [1.0e-5, -3.0e-6, 1.0e-5, -3.0e-6, 1.0e-5, -3.0e-6, 1.0e-5, -3.0e-6])
graph:
  y: expm1(x)
