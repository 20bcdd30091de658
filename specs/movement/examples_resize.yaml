description: Resizing a few numbers, with the results that the definition gives.
tags: [movement]
inputs:
  x: values(f32[1, 4], [0, 8, 16, 48])
graph:
  # Halving puts the results at 0.5 and 2.5.
  tie_down: resize(x, 0.5, axes=1)
  tie_up: resize(x, 0.5, axes=1, nearest_mode=round_prefer_ceil)
  # The weights at the distances 0.5 and 1.5 are 19/32 and -3/32.
  cubic_half: resize(x, 0.5, axes=1, mode=cubic)
  # A triangle of twice the width: 1/8, 3/8, 3/8, 1/8, or without the tap outside, sevenths.
  smoothed: resize(x, 0.5, axes=1, mode=linear, antialias=true)
  inside: resize(x * 7, 0.5, axes=1, mode=linear, antialias=true, exclude_outside=true)
  doubled: resize(x, 2, axes=1, mode=linear)
  corners: resize(x, sizes=7, axes=1, mode=linear, coordinate_transformation_mode=align_corners)
  cropped: >-
    resize(x, sizes=3, axes=1, mode=linear, coordinate_transformation_mode=tf_crop_and_resize,
           roi=[0.5, 1.5], extrapolation_value=-1)
outputs: [tie_down, tie_up, cubic_half, smoothed, inside, doubled, corners, cropped]
expect:
  tie_down: values(f32[1, 2], [0, 16])
  tie_up: values(f32[1, 2], [8, 48])
  cubic_half: values(f32[1, 2], [3.25, 32.75])
  smoothed: values(f32[1, 2], [5, 31])
  inside: values(f32[1, 2], [40, 200])
  doubled: values(f32[1, 8], [0, 2, 6, 10, 14, 24, 40, 48])
  corners: values(f32[1, 7], [0, 4, 8, 12, 16, 32, 48])
  cropped: values(f32[1, 3], [12, 48, -1])
