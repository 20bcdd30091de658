description: Each convolution op on numbers small enough to work out from its definition.
tags: [conv]
inputs:
  x: values(f32[1, 1, 5], [1, 2, 3, 4, 5])
  w: values(f32[1, 1, 2], [1, 10])
  b: values(f32[1], [100])
  dy: values(f32[1, 1, 2], [2, 3])
  pair: values(f32[1, 2, 3], [[[1, 2, 3], [4, 5, 6]]])
  square: values(f32[1, 1, 2, 2], [1, -2, 3, 4])
constants:
  sum.weight: full(f32[1, 1, 3, 3], 1)
  sum.bias: values(f32[1], [-1])
graph:
  strided: conv(x, w, b, stride=2, padding=[[1, 0]])
  dilated: conv(x, w, dilation=3)
  depthwise: conv(pair, values(f32[2, 1, 2], [1, 10, -1, 1]), groups=2)
  transposed: conv_transpose(dy, w, b, stride=3, output_padding=1)
  cut: conv_transpose(x, w, padding=same_lower)
  dx: conv_backward_data(dy, w, [1, 1, 5], stride=2)
  dw: conv_backward_weights(x, dy, [1, 1, 2], stride=2)
  db: conv_backward_bias(pair)
  blocked: relayout(pair, out_layout=NCW4c)
  pooled: conv_block(square, 'sum', fusion=pool)
  upsampled: conv_block(square, 'sum', activation=relu, fusion=upsample)
outputs: [strided, dilated, depthwise, transposed, cut, dx, dw, db, blocked, pooled, upsampled]
expect:
  strided: values(f32[1, 1, 3], [110, 132, 154])
  dilated: values(f32[1, 1, 2], [41, 52])
  depthwise: values(f32[1, 2, 2], [21, 32, 1, 1])
  transposed: values(f32[1, 1, 6], [102, 120, 100, 103, 130, 100])
  cut: values(f32[1, 1, 5], [12, 23, 34, 45, 50])
  dx: values(f32[1, 1, 5], [2, 20, 3, 30, 0])
  dw: values(f32[1, 1, 2], [11, 16])
  db: values(f32[2], [6, 15])
  blocked: values(f32[1, 1, 3, 4], [1, 4, 0, 0, 2, 5, 0, 0, 3, 6, 0, 0])
  pooled: values(f32[1, 1, 1, 1], [5])
  upsampled: values(f32[1, 1, 4, 4], [3, 0, 0, 0, 9, 9, 4, 0, 13, 19, 18, 11, 11, 19, 21, 15])
