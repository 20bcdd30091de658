description: A loop that stacks unsigned integers. Found by opspec fuzz through IREE's front end.
define:
  step(state, item):
    both: "[state, state]"
inputs:
  start: u64
  items: u64[2]
graph:
  last, every: scan(step, start, items)
