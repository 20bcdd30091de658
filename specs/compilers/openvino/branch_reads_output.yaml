description: A branch that reads one of the graph's outputs. Found by opspec fuzz on OpenVINO 2026.5.
define:
  both(low, other): low & other
  second(low, other): other
inputs:
  x: f32[16]
  other: bool[16]
  choice: bool
graph:
  low: x < 0
  y: cond(choice, both, second, [low, other])
outputs: [low, y]
