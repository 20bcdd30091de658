description: Sixteen convolution layers, after which a worst-case bound is far above the signal.
tags: [correlated, conv]
sweep:
  T: [f32, f16, bf16]
define:
  layer(x, w, bias, n):
    y: relu(conv(x, w[n], bias[n], padding=1))
  four(x, w, bias, n):
    first: layer(layer(x, w, bias, n), w, bias, n + 1)
    y: layer(layer(first, w, bias, n + 2), w, bias, n + 3)
inputs:
  x: T[1, 16, 13, 17]
  w: normal(T[16, 16, 16, 3, 3], 0, (2 / 144) ** 0.5)
  bias: uniform(T[16, 16], -0.1, 0.1)
graph:
  half: four(four(x, w, bias, 0), w, bias, 4)
  y: four(four(half, w, bias, 8), w, bias, 12)
