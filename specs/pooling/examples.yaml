description: Each pooling on a few numbers, with results worked out from its definition.
tags: [pooling, examples]
inputs:
  x: values(f32[1, 1, 5], [3, -4, -12, -5, 6])
  image: values(f32[1, 2, 2, 2], [1, 20, 2, 10, 3, 40, 4, 30])
graph:
  largest: max_pool(x, 2)
  rounded_up: max_pool(x, 2, ceil_mode=true)
  not_from_padding: max_pool(x, 2, padding=1, ceil_mode=true)
  dilated: max_pool(x, 2, stride=1, dilation=2)
  channels_last: max_pool(image, [2, 1], layout=NHWC)
  mean: avg_pool(x, 2, padding=1)
  mean_with_zeros: avg_pool(x, 2, padding=1, count_include_pad=true)
  overhanging: avg_pool(x, 4, padding=1, count_include_pad=true, ceil_mode=true)
  same: avg_pool(x, 2, padding=same_lower)
  l1: lp_pool(x, 2, p=1)
  l2: lp_pool(x, 2, ceil_mode=true)
  l3: lp_pool(x, 2, stride=3, p=3)
  repeated: upsample(image, [1, 2], layout=NHWC)
outputs: [largest, rounded_up, not_from_padding, dilated, channels_last, mean, mean_with_zeros,
  overhanging, same, l1, l2, l3, repeated]
expect:
  largest: values(f32[1, 1, 2], [3, -5])
  rounded_up: values(f32[1, 1, 3], [3, -5, 6])
  not_from_padding: values(f32[1, 1, 3], [3, -4, 6])
  dilated: values(f32[1, 1, 3], [3, -4, 6])
  channels_last: values(f32[1, 1, 2, 2], [3, 40, 4, 30])
  mean: values(f32[1, 1, 3], [3, -8, 0.5])
  mean_with_zeros: values(f32[1, 1, 3], [1.5, -8, 0.5])
  overhanging: values(f32[1, 1, 2], [-3.25, 1 / 3])
  same: values(f32[1, 1, 3], [3, -8, 0.5])
  l1: values(f32[1, 1, 2], [7, 17])
  l2: values(f32[1, 1, 3], [5, 13, 6])
  l3: values(f32[1, 1, 2], [91 ** (1 / 3), 341 ** (1 / 3)])
  repeated: values(f32[1, 2, 4, 2], [1, 20, 1, 20, 2, 10, 2, 10, 3, 40, 3, 40, 4, 30, 4, 30])
