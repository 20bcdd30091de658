description: reduce_any and reduce_all. Rows are short, so that both answers come up.
tags: [reductions]
sweep:
  op: [reduce_any, reduce_all]
  T, dims, axis:
    - [bool, [67, 3], 1]
    - [f16, [2, 129], 0]
inputs:
  x: integers(T[*dims], 0, 1)
graph:
  y: op(x, axis)
