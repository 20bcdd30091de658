description: From one layout to another, bit for bit, with zeros for new padding.
tags: [conv]
sweep:
  T, old, new:
    - [f32, NCHW, NCHW8c]
    - [f16, NCHW8c, NHWC]
    - [i8, CHWN4c, NCHW2n4c2n2c]
inputs:
  x: edges(laid_out(T[3, 11, 5, 2], old))
graph:
  y: relayout(x, old, new, channels=11)
