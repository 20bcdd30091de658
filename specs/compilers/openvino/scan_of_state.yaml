description: A loop that stacks its unchanged state. Found by opspec fuzz on OpenVINO 2026.5.
define:
  step(state, item):
    both: "[state, state]"
inputs:
  start: f32[3]
  items: f32[2]
graph:
  last, every: scan(step, start, items)
