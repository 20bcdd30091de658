description: >
  The default case of MIOpen's 3D convolution test, with its data: small whole numbers, so that
  f32 must be exact. ../conv/miopen_conv3d.yaml has the whole sweep.
tags: [conv]
sweep:
  pad_mode: [valid, same_upper]
inputs:
  x: integers(f32[8, 32, 16, 16, 16], 1, 16)
  w: integers(f32[32, 32, 3, 3, 3], -16, 16)
graph:
  y: conv(x, w, padding=pad_mode)
