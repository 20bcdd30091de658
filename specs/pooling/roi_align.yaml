description: Regions that hang over the image's edges, and some whose corners are swapped.
tags: [pooling]
sweep:
  mode, half_pixel: [[avg, true], [max, false], [avg, false], [max, true]]
  T: [f32, f16]
levels:
  default: {pick: first(2), where: (T == f32) == half_pixel}
inputs:
  x: T[2, 3, 9, 12]
  rois: uniform(f32[5, 4], -4, 26)
  images: integers(i64[5], 0, 1)
graph:
  y: roi_align(x, rois, images, [3, 4], 2, 0.5, mode, half_pixel)
