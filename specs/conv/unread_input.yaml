description: >
  Strided convolutions that leave the end of their input unread. The default lowering cuts that
  part off; with trim=false it stays, as front ends leave it, and IREE fails to compile some.
tags: [conv]
sweep:
  trim: [true, false]
  kind, T, layout, C, image, pad:
    - [one_output, f32, NCHW, 2, [4, 4], 0]
    - [padded_2d, f32, NHWC, 16, [8, 8], 1]
    - [padded_3d, f16, NDHWC, 16, [8, 8, 8], 1]
inputs:
  x: laid_out(T[1, C, *image], layout)
  w: laid_out(T[C, C, *[3] * len(image)], layout)
graph:
  y: conv(x, w, padding=pad, stride=2, layout=layout, trim=trim)
