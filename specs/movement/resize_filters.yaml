description: Linear and cubic interpolation, larger on one axis and smaller on the other.
tags: [movement]
sweep:
  mode: [linear, cubic]
  transform: [half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric,
    tf_half_pixel_for_nn]
  exclude_outside, antialias: [[false, false], [true, false], [false, true]]
  T, sizes: [[f32, [13, 7]], [f16, [1, 33]], [bf16, [3, 19]]]
levels:
  default: {pick: pairwise}
inputs:
  x: T[2, 5, 17]
graph:
  y: >-
    resize(x, sizes=sizes, axes=[1, 2], mode=mode, coordinate_transformation_mode=transform,
           exclude_outside=exclude_outside, antialias=antialias)
