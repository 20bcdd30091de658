description: The gradient of a running product. The data set `ties` gives it zeros.
sweep:
  T, exclusive, reverse: [[f32, false, false], [f32, true, true], [f16, false, true]]
inputs:
  x: T[5, 9]
  dy: T[5, 9]
graph:
  dx: grad(cumprod(x, 1, exclusive, reverse), x, dy)
