description: Two residual blocks from one included definition; the second halves the image.
tags: [language]
include: blocks.yaml
sweep:
  T: [f32, f16]
inputs:
  x: T[2, 4, 9, 9]
  w1: normal(T[4, 4, 3, 3], 0, 0.2)
  w2: normal(T[4, 4, 3, 3], 0, 0.2)
  w3: normal(T[8, 4, 3, 3], 0, 0.2)
  w4: normal(T[8, 8, 3, 3], 0, 0.2)
  projection: T[8, 4, 1, 1]
  scale: uniform(T[4, 8], 0.5, 1.5)
  shift: T[4, 8]
graph:
  same: residual_block(x, w1, w2, scale[:2, :4], shift[:2, :4])
  y: residual_block(same, w3, w4, scale[2:], shift[2:], stride=2, projection=projection)
