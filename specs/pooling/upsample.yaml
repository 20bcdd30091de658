description: Nearest upsampling by whole factors.
tags: [pooling]
sweep:
  T, layout, image, scale:
    - [f32, NCHW, [5, 3], [2, 3]]
    - [bf16, NDHWC, [1, 3, 2], 2]
    - [u8, NCW, [17], 5]
inputs:
  x: laid_out(T[2, 3, *image], layout)
graph:
  y: upsample(x, scale, layout)
