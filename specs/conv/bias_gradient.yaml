description: The bias's gradient, which is dy summed over all but its channels.
tags: [conv]
sweep:
  T: [f32, f16, bf16, i8]
  layout, image: [[NCW, [33]], [NHWC, [7, 5]], [NCDHW, [3, 1, 5]], [NCHW8c, [5, 3]]]
levels:
  default: {pick: random(6)}
inputs:
  dy: laid_out(T[3, 17, *image], layout)
graph:
  db: conv_backward_bias(dy, layout, out_channels=17)
