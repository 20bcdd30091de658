description: >
  The 264 cases of MIOpen's fused convolution and activation test. The level `smoke` is its smoke
  set, and `full` is all of them, of which the largest need a GPU and many gigabytes.
tags: [conv, miopen]
sweep:
  - T: [f32, f16, bf16]
    layout: [NHWC, NCHW]
    mode: [relu, clipped_relu]
    G, N, C, K, image, filter, pad, stride, dilation:
      - [1, 32, 64, 128, [28, 28], [3, 3], [0, 1], [1, 2], [2, 1]]
      - [32, 16, 32, 64, [7, 7], [3, 3], 1, 1, 1]
      - [1, 16, 32, 64, [16, 16], [2, 2], 0, 3, 1]
      - [4, 8, 16, 32, [32, 4], [3, 1], [1, 0], 1, 1]
  - T: [f32, f16, bf16]
    layout: [NDHWC, NCDHW]
    mode: [relu, clipped_relu]
    G, N, C, K, image, filter, pad, stride, dilation:
      - [1, 32, 64, 128, [28, 28, 28], [3, 3, 3], [0, 1, 1], [1, 2, 2], [2, 1, 1]]
      - [32, 16, 32, 64, [7, 7, 7], [3, 3, 3], 1, 1, 1]
      - [1, 16, 32, 64, [16, 16, 16], [2, 2, 2], 0, 3, 1]
      - [4, 8, 16, 32, [32, 4, 4], [3, 1, 1], [1, 0, 0], 1, 1]
  - T: [f32, f16, bf16]
    layout: [NHWC, NCHW]
    mode: [clamp]
    G, N, C, K, image, filter, pad, stride, dilation:
      - [1, 64, 1024, 2048, [14, 14], [1, 1], 0, 2, 1]
      - [1, 256, 192, 192, [28, 28], [3, 3], 1, 1, 1]
      - [8, 256, 192, 192, [28, 28], [3, 3], 1, 1, 1]
      - [8, 256, 384, 384, [28, 28], [3, 3], 1, 1, 1]
      - [32, 256, 1024, 2048, [28, 28], [3, 3], 1, 1, 1]
      - [4, 256, 192, 192, [28, 28], [3, 3], 1, 2, 1]
      - [4, 256, 192, 192, [28, 28], [1, 1], 1, 2, 1]
      - [8, 256, 384, 384, [28, 28], [3, 3], 1, 2, 1]
      - [8, 256, 384, 384, [28, 28], [1, 1], 1, 2, 1]
      - [32, 256, 1024, 2048, [28, 28], [3, 3], 1, 2, 1]
      - [32, 256, 1024, 2048, [28, 28], [1, 1], 1, 2, 1]
      - [1, 6, 448, 896, [118, 182], [3, 3], 0, 2, 1]
      - [1, 6, 448, 896, [118, 182], [1, 1], 0, 2, 1]
      - [4, 16, 224, 224, [469, 724], [3, 3], 1, 2, 1]
  - T: [f32, f16, bf16]
    layout: [NDHWC, NCDHW]
    mode: [clamp]
    G, N, C, K, image, filter, pad, stride, dilation:
      - [1, 128, 64, 64, [14, 28, 28], [3, 3, 3], 1, 1, 1]
      - [1, 64, 32, 32, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [2, 128, 32, 32, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [8, 128, 32, 32, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [8, 64, 32, 32, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [16, 64, 32, 32, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [3, 48, 48, 48, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [3, 48, 39, 39, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [5, 120, 60, 60, [28, 28, 28], [3, 3, 3], 1, 1, 1]
      - [2, 128, 32, 32, [28, 28, 28], [3, 3, 3], 0, 1, 1]
      - [2, 128, 32, 32, [28, 28, 28], [3, 3, 3], 0, 2, 1]
      - [8, 64, 32, 32, [28, 28, 28], [3, 3, 3], 1, 2, 1]
      - [16, 64, 32, 32, [28, 28, 28], [3, 3, 3], 1, 2, 1]
      - [1, 6, 448, 896, [3, 118, 182], [1, 1, 1], 0, [1, 2, 2], 1]
let:
  macs: N * K * C // G * prod(filter) * prod(conv_size(image, filter, pad, stride, dilation))
levels:
  default: {pick: pairwise, where: macs <= 4e7}
  smoke: {pick: all, where: mode != clamp}
  full: {pick: all}
inputs:
  x: uniform(laid_out(T[N, C, *image], layout), 0, 1)
  w: uniform(laid_out(T[K, C // G, *filter], layout), -1 / 3 if T == f16 else -0.5, 0.5)
graph:
  features: conv(x, w, padding=pad, stride=stride, dilation=dilation, groups=G, layout=layout)
  y: activation(features, mode, alpha=0.5, beta=1, gamma=0.5)
