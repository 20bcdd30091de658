description: A strided convolution and its activation.
tags: [conv]
sweep:
  T: [f32, f16]
  layout: [NCHW, NHWC]
  image, stride: [[[7, 7], 1], [[16, 9], 2]]
let:
  C: 16 if T == f16 else 3
where: min(conv_size(image, 3, 0, stride, 1)) >= 1
levels:
  default: {pick: pairwise}
inputs:
  x: laid_out(T[2, C, *image], layout)
constants:
  w: normal(laid_out(T[8, C, 3, 3], layout), 0, 0.1)
graph:
  c: conv(x, w, stride=stride, layout=layout)
  y: relu(c + 0.5)
