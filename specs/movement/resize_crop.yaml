description: A region that runs backwards on one axis and past the edge on the other.
tags: [movement]
sweep:
  mode: [nearest, linear, cubic]
inputs:
  x: f32[2, 7, 11]
graph:
  y: >-
    resize(x, sizes=[5, 9], axes=[1, 2], mode=mode, roi=[0.9, 0.25, 0.1, 1.3],
           coordinate_transformation_mode=tf_crop_and_resize, extrapolation_value=10)
