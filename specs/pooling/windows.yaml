description: Pooling in one to three dimensions, in layouts with and without a named linalg op.
tags: [pooling]
sweep:
  op: [max_pool, avg_pool, lp_pool]
  T: [f32, f16, bf16, f8e4m3fn]
  layout, image, window, stride, padding, dilation, ceil_mode:
    - [NCHW, [9, 8], [3, 2], [2, 3], [[1, 0], [0, 1]], 1, true]
    - [NWC, [17], 3, 2, 1, 2, false]
    - [NCDHW, [3, 7, 5], [2, 3, 1], 2, same_lower, 1, false]
    - [NHWC, [7, 7], 7, 1, 0, 1, false]
    - [NDHWC, [5, 4, 7], 2, 2, 0, [2, 1, 1], true]
    - [HCWN, [4, 5], 3, 2, 0, 1, false]
levels:
  default:
    pick: pairwise
    where: [bits(T) > 8, layout == NCHW or layout == NWC or layout == NCDHW]
inputs:
  # Mostly negative, so that padding with zeros would change a maximum.
  x: uniform(laid_out(T[2, 3, *image], layout), -2, 0.5)
graph:
  y: op(x, window, stride, padding, dilation, ceil_mode=ceil_mode, layout=layout)
