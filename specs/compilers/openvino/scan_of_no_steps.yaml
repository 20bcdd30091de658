description: A loop that never turns. Found by opspec fuzz on OpenVINO 2026.5.
define:
  step(a, b):
    both: "[a - b, a]"
inputs:
  a: full(f32, 1)
  b: full(f32, 2)
graph:
  first, y: scan(step, [a, b], length=0)
outputs: [first]
