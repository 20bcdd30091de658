description: >
  Input, filter and output layouts that are independent of each other. The channels fill no whole
  block, and the blocks' padding holds random data.
tags: [conv]
sweep:
  op: [conv, conv_backward_data, conv_backward_weights]
  layout: [NCHW, NHWC, CHWN, NCHW4c]
  filter_layout: [NCHW, NHWC, HWCN, CHWN4c, NCHW8c8n]
  out_layout: [NCHW, NHWC, CHWN, NCHW8c]
  lowering: [named, generic, im2col]
  G: [1, 2]
let:
  x_type: laid_out(f32[3, 6, 9, 7], layout)
  w_type: laid_out(f32[10, 6 // G, 3, 2], filter_layout)
  y_type: laid_out(f32[3, 10, 5, 8], out_layout)
levels:
  default: {pick: pairwise}
inputs:
  a: y_type if op == conv_backward_data else x_type
  b: y_type if op == conv_backward_weights else w_type
graph:
  wanted: none if op == conv else shape(x_type if op == conv_backward_data else w_type)
  y: >
    op(a, b, wanted, padding=1, stride=[2, 1], groups=G, layout=layout, filter_layout=filter_layout,
    out_layout=out_layout, in_channels=6, out_channels=10, lowering=lowering)
