description: NaN, infinities, subnormals and the extremes, a few in each row.
tags: [reductions]
sweep:
  op: [reduce_max, reduce_min, reduce_sum, reduce_prod, reduce_log_sum_exp, argmax, argmin]
  T: [f32, f16, bf16]
levels:
  default:
    pick: all
    where: T == f32
inputs:
  x: edges(T[37, 2])
graph:
  y: op(x, 1)
