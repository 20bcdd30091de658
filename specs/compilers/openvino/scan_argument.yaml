description: A loop that reads a tensor from outside. Found by opspec fuzz on OpenVINO 2026.5.
define:
  step(state, item, gain): state + item * gain
inputs:
  start: f32
  items: f32[3]
  gain: f32
graph:
  y: scan(step, start, items, args=gain)
