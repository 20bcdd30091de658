description: NaN and infinity reach just the results that read them, and an empty sum is the bias.
tags: [conv]
sweep:
  op: [conv, conv_transpose]
  N, C: [[2, 2], [0, 2], [2, 0]]
inputs:
  x: f32[N, C, 9]
  w: f32[3, C, 2] if op == conv else f32[C, 3, 2]
  bias: f32[3]
constants:
  spikes: values(f32[9], [0, nan, 0, 0, inf, 0, 0, 0, -inf])
graph:
  y: op(x + spikes, w, bias, stride=2, padding=1)
