description: 8-bit integers add up in i32, and give i32, f32 or, wrapping round, i8.
tags: [conv]
sweep:
  op: [conv, conv_transpose]
  T: [i8, u8]
  out: [i32, f32, i8]
  lowering: [named, generic, im2col]
  layout: [NCHW, NHWC, NCHW4c]
levels:
  default: {pick: pairwise}
inputs:
  x: integers(laid_out(T[2, 12, 7, 9], layout), -128 if signed(T) else 0, 127 if signed(T) else 255)
  w: integers(laid_out(T[12, 12, 3, 3], layout), -128 if signed(T) else 0, 127 if signed(T) else 255)
  bias: i32[12]
graph:
  y: op(x, w, bias, padding=1, stride=2, layout=layout, out=out, lowering=lowering)
