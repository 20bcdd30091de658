description: A linear state-space recurrence, as one loop of 2,048 steps.
tags: [llm]
define:
  step(h, a, b):
    next: a * h + b
    both: "[next, next]"
inputs:
  a: uniform(f32[2048, 4, 8], 0.5, 1)
  b: f32[2048, 4, 8]
  h0: f32[4, 8]
graph:
  last, y: scan(step, h0, [a, b])
