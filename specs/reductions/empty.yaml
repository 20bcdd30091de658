description: A reduction of no elements gives its identity, and a result may have no elements.
tags: [reductions]
sweep:
  T: [f32, bf16]
inputs:
  x: T[3, 0]
  rows: T[3]
graph:
  sums: reduce_sum(x, 1) + rows
  products: reduce_prod(x, 1) * rows
  largest: maximum(reduce_max(x, 1), rows)
  smallest: minimum(reduce_min(x, 1), rows)
  norms: reduce_l1(x, 1) + reduce_l2(x, 1) + reduce_sum_square(x, 1) + rows
  logs: maximum(maximum(reduce_log_sum(x, 1), reduce_log_sum_exp(x, 1)), rows)
  truths: where(reduce_any(x, 1), 0, where(reduce_all(x, 1), rows, 0))
  means: reduce_mean(x, 0)
  shares: softmax(x)
  running: cumsum(x, 1)
  places: argmax(x, 0)
  winners: hardmax(x)
  best, best_at: top_k(rows, 0)
outputs: [sums, products, largest, smallest, norms, logs, truths, means, shares, running, places,
  winners, best, best_at]
