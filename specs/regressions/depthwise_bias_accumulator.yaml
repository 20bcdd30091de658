description: >-
  A padded depthwise convolution whose accumulator starts as the bias. IREE 3.0 crashes on it
  (iree-org/iree#18600).
tags: [regression]
inputs:
  x: f32[1, 4, 8, 8]
  w: f32[4, 1, 3, 3]
  bias: f32[4]
graph:
  y: conv(x, w, bias, padding=1, groups=4)
