description: Each direction in each form that IREE can get it in, from 1D to 3D, grouped and depthwise.
tags: [conv]
sweep:
  op: [conv, conv_transpose, conv_backward_data, conv_backward_weights]
  lowering: [named, generic, im2col]
  T: [f32, f16, bf16, f64]
  channels_last: [false, true]
  kind, G, C, K, image, filter, pad, stride, dilation:
    - [line, 1, 3, 17, [33], [5], 2, 3, 1]
    - [pointwise, 1, 17, 9, [7, 5], [1, 1], 0, 1, 1]
    - [uneven, 1, 5, 7, [11, 9], [3, 2], [[0, 2], [3, 1]], [2, 1], [1, 3]]
    - [grouped, 3, 6, 9, [9, 7], [3, 3], 1, 2, 1]
    - [depthwise, 9, 9, 9, [7, 11], [3, 3], same_upper, 2, 1]
    - [multiplied, 5, 5, 10, [17], [3], same_lower, 1, 2]
    - [volume, 1, 3, 5, [5, 7, 3], [2, 3, 3], 1, [1, 2, 1], [2, 1, 1]]
    - [grouped_volume, 2, 4, 6, [3, 5, 5], [3, 1, 2], valid, 1, 1]
let:
  layout: "([NWC, NHWC, NDHWC] if channels_last else [NCW, NCHW, NCDHW])[len(image) - 1]"
  x_type: laid_out(T[2, C, *image], layout)
  w_type: laid_out(T[K, C // G, *filter], layout)
  y_type: laid_out(T[2, K, *conv_size(image, filter, pad, stride, dilation)], layout)
levels:
  default: {pick: pairwise}
inputs:
  a: x_type if op in [conv, conv_backward_weights] else y_type
  b: y_type if op == conv_backward_weights else w_type
  bias: T[K if op == conv else C]
graph:
  bias_or_shape: shape(x_type) if op == conv_backward_data else shape(w_type) if op == conv_backward_weights else bias
  y: op(a, b, bias_or_shape, padding=pad, stride=stride, dilation=dilation, groups=G, layout=layout, lowering=lowering)
