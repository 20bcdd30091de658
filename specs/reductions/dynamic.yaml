description: Reductions along an axis whose extent the compiler does not know.
tags: [reductions, dynamic]
sweep:
  op: [reduce_mean, reduce_max, reduce_log_sum_exp, softmax, argmax, cumsum]
  rows, length: [[19, 67], [31, 2]]
levels:
  default:
    pick: all
    where: length == 67 or op == reduce_mean
inputs:
  x: f32[dynamic(rows), dynamic(length)]
graph:
  y: op(x, 1)
