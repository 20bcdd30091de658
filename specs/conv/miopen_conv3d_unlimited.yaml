description: >
  MIOpen's 3D convolution sweep with no limit on its sizes: a million shapes, each in every direction,
  pad mode and dtype. Levels take samples. miopen_conv3d.yaml is the part that its own test runs.
tags: [conv, miopen]
sweep:
  op: [conv, conv_backward_data, conv_backward_weights]
  T: [f32, f16, bf16, f64, i8]
  pad_mode: [listed, same_upper, valid]
  N: [1, 8, 2, 64, 30, 128, 352, 512]
  C: [16, 32, 3, 128, 96, 112, 192, 256, 320, 512, 1024]
  K: [32, 64, 16, 128, 96, 112, 192, 256, 320, 512, 1024]
  image: [[3, 4, 4], [4, 9, 9], [3, 14, 14], [4, 28, 28], [4, 56, 56], [4, 161, 700], [4, 227, 227], [1, 1, 1], [1, 2, 2]]
  filter: [[1, 1, 1], [3, 3, 3], [3, 5, 5], [3, 7, 7], [5, 7, 7], [3, 11, 11], [3, 1, 7], [3, 7, 1], [3, 5, 20]]
  pad, stride, dilation:
    - [0, 1, 1]
    - [0, 2, 1]
    - [1, 1, 1]
    - [1, 2, 1]
    - [2, 1, 1]
    - [3, 2, 1]
    - [0, 1, 2]
    - [[1, 1, 0], 2, 3]
    - [3, 2, 4]
    - [0, 1, [1, 1, 2]]
    - [1, 2, [2, 2, 1]]
    - [2, 1, [4, 4, 3]]
    - [3, 2, [3, 3, 4]]
let:
  padding: pad if pad_mode == listed else pad_mode
  out: conv_size(image, filter, padding, stride, dilation)
  macs: N * C * K * prod(filter) * prod(out)
  top: 3 if T == f16 else 15 if T == i8 else 16
where:
  - min(out) >= 1
  - pad_mode == listed or dilation == 1 or max(filter) == 1
  - T != i8 or op == conv
levels:
  default:
    pick: random(6)
    where: [macs <= 2e7, N * C * prod(image) <= 1e6]
  nightly:
    pick: pairwise
    where: [macs <= 2e10, N * C * prod(image) <= 1e8, N * K * prod(out) <= 1e8]
inputs:
  data: integers(T[N, K, *out] if op == conv_backward_data else T[N, C, *image], 1, top)
  factor: integers(T[N, K, *out] if op == conv_backward_weights else T[K, C, *filter], -top, top)
graph:
  wanted: "none if op == conv else [N, C, *image] if op == conv_backward_data else [K, C, *filter]"
  y: op(data, factor, wanted, padding=padding, stride=stride, dilation=dilation)
