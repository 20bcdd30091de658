description: Cross entropy with each of its options, along inner and outer axes.
tags: [reductions, losses]
sweep:
  T: [f32, f16, bf16]
  reduction: [mean, sum, none]
  smoothing: [0, 0.1]
  is_weighted: [false, true]
  dims, axis, rows:
    - [[9, 65], -1, [9]]
    - [[3, 7, 5], 1, [3, 5]]
levels:
  default: {pick: pairwise}
inputs:
  x: T[*dims]
  labels: integers(i32[*rows], 0, dims[axis] - 1)
  weight: uniform(T[dims[axis]], 0.25, 2)
graph:
  y: >-
    cross_entropy(x, labels, weight if is_weighted else None, axis, ignore_index=2,
    label_smoothing=smoothing, reduction=reduction)
