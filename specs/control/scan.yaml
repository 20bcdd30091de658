description: A loop with a state, two sequences, a weight and an output, for any number of steps.
sweep:
  T, steps: [[f32, 5], [f16, 3], [f32, 1]]
  known, backwards: [[true, false], [false, true]]
levels:
  default: {where: steps == 5}
let:
  L: steps if known else dynamic(steps)
define:
  step(h, x, gate, w):
    mixed: tanh(h @ w + x)
    next, out: "[gate * mixed + (1 - gate) * h, reduce_max(mixed, 1)]"
inputs:
  h: T[3, 8]
  x: T[L, 3, 8]
  gate: uniform(T[L, 8], 0, 1)
  w: T[8, 8]
graph:
  last, peaks: scan(step, h, [x, gate], args=w, reverse=backwards)
