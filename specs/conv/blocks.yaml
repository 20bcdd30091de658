description: Open Image Denoise's blocked tensors and weights, with NaN in all of their padding.
tags: [conv, oidn]
define:
  among_nans(x, layout):
    is_data: relayout(full(bool[*shape(x)], true), out_layout=layout)
    stored: barrier(where(is_data, relayout(x, out_layout=layout), nan))
sweep:
  T, layout, filter_layout:
    - [f32, NCHW8c, CNHW8c8n]
    - [f32, NCHW16c, CNHW16c16n]
    - [f32, NCHW16c, NCHW16c16n]
    - [f16, NCHW16c, NCHW2n8c8n2c]
    - [f16, NCHW16c, NCHW8c16n2c]
    - [f16, NCHW32c, NCHW2n16c16n2c]
  lowering: [generic, named, im2col]
  C, K: [[17, 3], [3, 33], [16, 16]]
levels:
  default: {pick: all, where: [lowering == generic, C == 17]}
inputs:
  x: T[1, C, 7, 9]
  w: T[K, C, 3, 3]
  bias: T[K]
graph:
  y: >
    conv(among_nans(x, layout), among_nans(w, filter_layout), bias, padding=1, layout=layout,
    filter_layout=filter_layout, in_channels=C, lowering=lowering)
