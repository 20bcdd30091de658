description: Each side of a branch, with the condition given or computed on the device.
sweep:
  side: [true, false]
let:
  rows: dynamic(3)
define:
  projected(x, w):
    y, sums: "[relu(x @ w), reduce_sum(x, 1)]"
  kept(x, w):
    y, sums: "[x, x[:, 0]]"
inputs:
  given: full(bool[1], side)
  x: f32[rows, 8]
  w: f32[8, 8]
graph:
  y, sums: cond(given, projected, kept, [x, w])
  z: cond((reduce_max(w) > 0) != given, exp, negative, y)
outputs: [z, sums]
