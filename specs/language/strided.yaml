description: Inputs that are views, as MIGraphX's tests and PyTorch's kernels get them.
sweep:
  T: [f32, f16]
  op: [sum_of_two, rows, product]
  view, strides:
    - [transposed, [1, 3, 18]]
    - [channels_last, [48, 1, 6]]
    - [padded, [80, 12, 1]]
    - [stepped, [96, 16, 2]]
    - [repeated, [0, 0, 1]]
    - [overlapping, [5, 2, 1]]
levels:
  default: {pick: pairwise}
define:
  sum_of_two(x, w): x + w
  rows(x, w): softmax(x) * w
  product(x, w): x @ transpose(w)
inputs:
  x: strided(T[3, 6, 8], strides)
  w: strided(T[6, 8], [1, 6])
graph:
  y: op(x, w)
