description: On a ramp, a bin's mean is the value at its centre. One sample between four pixels weighs each by 1/4.
tags: [pooling, examples]
inputs:
  x: values(f32[1, 1, 2, 4], [0, 1, 2, 3, 10, 11, 12, 13])
  rois: values(f32[1, 4], [0.5, 0.5, 3.5, 1.5])
graph:
  mean: roi_align(x, rois, [0], [1, 2])
  most: roi_align(x, rois, [0], sampling_ratio=1, mode=max)
outputs: [mean, most]
expect:
  mean: values(f32[1, 1, 1, 2], [5.75, 7.25])
  most: values(f32[1, 1, 1, 1], [3])
