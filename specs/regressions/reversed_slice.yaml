description: >-
  A slice with an offset, then a reversal of the same axis. IREE 3.3 to 3.10 read the wrong
  elements (iree-org/iree#23637).
tags: [regression]
inputs:
  x: f32[2, 4, 2]
graph:
  kept: x[:, 1:3]
  y: kept[:, ::-1]
