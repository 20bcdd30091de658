description: Remainders, powers and angles, with the second operand on each side of zero.
tags: [elementwise]
sweep:
  op, low: [[mod, -8], [fmod, -8], [pow, 0.25], [arctan2, -8]]
  T: [f32, f16, bf16, f64]
levels:
  default: {pick: all, where: T == f32}
inputs:
  a: uniform(T[5, 67], low, 8)
  above: uniform(T[5, 67], 0.25, 4)
  below: uniform(T[5, 67], -4, -0.25)
graph:
  y: op(a, above)
  z: op(a, below)
outputs: [y, z]
