description: Each reduction of floats, over leading, trailing and scattered axes.
tags: [reductions]
sweep:
  op: [reduce_sum, reduce_mean, reduce_prod, reduce_max, reduce_min, reduce_l1, reduce_l2,
    reduce_sum_square, reduce_log_sum, reduce_log_sum_exp]
  T: [f32, f16, bf16, f64, f8e4m3fn, f8e4m3fnuz]
  dims, axes, keepdims:
    - [[11, 65], [1], false]
    - [[7, 5, 9], [0, -1], true]
    - [[33, 17], [0], false]
    - [[1, 13, 1], [0, 1, 2], false]
    - [[], [], false]
let:
  # A long product stays in range only near 1, and a logarithm needs a positive sum.
  low: 0.9 if op == reduce_prod else 0 if op == reduce_log_sum else -2
  high: 1.1 if op == reduce_prod else 2
levels:
  default:
    pick: pairwise
    where: [bits(T) == 16 or T == f32, prod(dims) > 13]
inputs:
  # The extremes of uniform data would round to one value.
  x: normal(T[*dims], 0, 1) if op in [reduce_max, reduce_min] else uniform(T[*dims], low, high)
graph:
  y: op(x, axes, keepdims)
