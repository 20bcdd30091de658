description: Local response normalisation, with an alpha large enough for the neighbours to matter.
tags: [norms]
sweep:
  T, layout, size: [[f32, NCHW, 5], [f16, NHWC, 4], [bf16, NCHW, 9]]
inputs:
  x: laid_out(T[2, 7, 3, 5], layout)
graph:
  y: lrn(x, size, alpha=3, bias=0.5, layout=layout)
