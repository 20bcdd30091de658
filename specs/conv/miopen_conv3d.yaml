description: >
  MIOpen's 3D convolution sweep as its test runs it with --all, in each direction, pad mode and dtype,
  with its whole-number data. A point is invalid if the filter is larger than the padded input, or if
  it is an i8 gradient, which MIOpen does not have.
tags: [conv, miopen]
sweep:
  op: [conv, conv_backward_data, conv_backward_weights]
  T, top: [[f32, 16], [f16, 3], [bf16, 16], [f64, 16], [i8, 15]]
  padding: [0, 1, same_upper, valid]
  N: [1, 8]
  C: [16, 32]
  K: [32, 64]
  image: [[3, 4, 4], [4, 9, 9]]
  filter: [[1, 1, 1], [3, 3, 3], [3, 5, 5], [3, 7, 7]]
  stride: [1, 2]
let:
  x_type: T[N, C, *image]
  w_type: T[K, C, *filter]
  out: conv_size(image, filter, padding, stride)
where: [min(out) >= 1, T != i8 or op == conv]
levels:
  default: {pick: pairwise, where: N * C * K * prod(filter) * prod(out) <= 2e7}
  full: {pick: all}
inputs:
  a: integers(T[N, K, *out] if op == conv_backward_data else x_type, 1, top)
  b: integers(T[N, K, *out] if op == conv_backward_weights else w_type, -top, top)
graph:
  wanted: none if op == conv else shape(x_type if op == conv_backward_data else w_type)
  y: op(a, b, wanted, padding=padding, stride=stride)
