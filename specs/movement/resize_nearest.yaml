description: Nearest neighbours. Several coordinates fall exactly on a tie.
tags: [movement]
sweep:
  transform: [half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric,
    tf_half_pixel_for_nn]
  rounding: [round_prefer_floor, round_prefer_ceil, floor, ceil]
  T, scales: [[f32, [2, 0.6]], [i8, [0.2, 1.5]], [f16, [0.5, 3]]]
levels:
  default: {pick: pairwise}
inputs:
  x: T[3, 6, 17]
graph:
  y: resize(x, scales, axes=[1, 2], coordinate_transformation_mode=transform, nearest_mode=rounding)
