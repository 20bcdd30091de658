description: Found by opspec fuzz, in a recurrent layer. A loop's first state is also an output.
define:
  step(h, x, keep):
    y: where(keep, x, 0.0)
    both: "[x, y]"
inputs:
  start: f32
  xs: f32[2, 1, 2]
  keep: f32[2]
graph:
  first: broadcast(start, [1, 2])
  last, every: scan(step, [first], [xs, keep])
outputs: [first, last]
