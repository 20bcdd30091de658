description: The gradient of cross entropy. A label of -1 is no class, so its row gets zeros.
tags: [losses]
sweep:
  T: [f32, bf16]
  smoothing, is_weighted: [[0, false], [0.1, true]]
inputs:
  x: T[12, 33]
  labels: integers(i32[12], -1, 32)
  weight: uniform(T[33], 0.25, 2)
graph:
  loss: cross_entropy(x, labels, weight if is_weighted else None, label_smoothing=smoothing)
  dx: grad(loss, x)
outputs: [loss, dx]
