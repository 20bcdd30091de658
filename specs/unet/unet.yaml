description: >
  Open Image Denoise's U-Nets, on colour alone or with albedo and normals. The generated weights
  have a variance of 2 / fan-in, which keeps the signal's size from layer to layer.
tags: [conv, oidn]
include: networks.yaml
define:
  layer(x, name, C, K, fusion=none, skip=none):
    weight: normal(T[K, C, 3, 3], 0, (2 / (9 * C)) ** 0.5)
    # The three results get a bias that keeps them clear of ReLU's zero.
    bias: uniform(T[K], 2, 3) if K == 3 else uniform(T[K], -0.1, 0.1)
    y: conv_block(x, name, skip, weight, bias, relu, fusion, layout=layout, filter_layout=filter_layout)
sweep:
  network: [small, base, large]
  T: [f32, f16]
  layout, filter_layout: [[NCHW, NCHW], [NHWC, NHWC], [NCHW8c, CNHW8c8n], [NCHW16c, NCHW16c16n]]
  channels, size: [[3, [16, 32]], [6, [48, 64]], [9, [128, 128]]]
levels:
  default:
    pick: all
    where:
      - channels == 3
      - "[network, T, layout] in [[small, f16, NCHW8c], [base, f32, NCHW], [large, f32, NHWC]]"
  full: {pick: pairwise}
inputs:
  image: uniform(laid_out(T[1, channels, *size], layout), 0, 1)
graph:
  denoised: network(image, channels)
