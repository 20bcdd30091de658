description: Open Image Denoise's block with each fusion, with one source and with two.
tags: [conv, oidn]
sweep:
  fusion: [none, upsample, pool]
  skipped: [0, 3]
  T: [f32, f16]
  act: [relu, none]
  layout, filter_layout: [[NCHW, NCHW], [NHWC, NHWC], [NCHW8c, CNHW8c8n], [NCHW16c, NCHW8c16n2c]]
let:
  scale: 2 if fusion == upsample else 1
levels:
  default: {pick: pairwise}
inputs:
  x: laid_out(T[1, 9, 6, 10], layout)
  skip: laid_out(T[1, 3, 6 * scale, 10 * scale], layout)
constants:
  block.weight: T[17, 9 + skipped, 3, 3]
  block.bias: T[17]
graph:
  y: >
    conv_block(x, 'block', skip if skipped else none, activation=act, fusion=fusion, layout=layout,
    filter_layout=filter_layout, channels=9)
