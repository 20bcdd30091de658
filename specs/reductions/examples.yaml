description: Each reduction on a few numbers, with results worked out from its definition.
tags: [reductions, examples]
inputs:
  x: values(f32[2, 3], [[1, -2, 2], [-3, 0, 4]])
  bytes: values(i8[4], [100, 100, -128, 127])
  shorts: values(i16[2, 2], [[30000, 30002], [-3, -4]])
  logs: values(f32[2, 2], [[0, 1.0986123], [1000, 1000]])
  positive: values(f32[2, 2], [[0.5, 1.5], [3, 7]])
graph:
  sums: reduce_sum(x, 0)
  sum_of_bytes: reduce_sum(bytes)
  sum_over_nothing: reduce_sum(x, [])
  means: reduce_mean(x, 0, keepdims=true)
  truncated_means: reduce_mean(shorts, 1)
  products: reduce_prod(x, -1)
  largest: reduce_max(x, 1)
  smallest: reduce_min(x, 0)
  some: reduce_any(x > 3, 1)
  every: reduce_all(x, 1)
  l1: reduce_l1(x, 1)
  l2: reduce_l2(x, 1)
  squares: reduce_sum_square(x, 0)
  log_sums: reduce_log_sum(positive, 1)
  log_sum_exps: reduce_log_sum_exp(logs, 1)
  shares: softmax(logs)
  log_shares: log_softmax(logs)
outputs: [sums, sum_of_bytes, sum_over_nothing, means, truncated_means, products, largest, smallest,
  some, every, l1, l2, squares, log_sums, log_sum_exps, shares, log_shares]
expect:
  sums: values(f32[3], [-2, -2, 6])
  sum_of_bytes: values(i32, [199])
  sum_over_nothing: values(f32[2, 3], [[1, -2, 2], [-3, 0, 4]])
  means: values(f32[1, 3], [-1, -1, 3])
  truncated_means: values(i16[2], [30001, -3])
  products: values(f32[2], [-4, 0])
  largest: values(f32[2], [2, 4])
  smallest: values(f32[3], [-3, -2, 2])
  some: values(bool[2], [false, true])
  every: values(bool[2], [true, false])
  l1: values(f32[2], [5, 7])
  l2: values(f32[2], [3, 5])
  squares: values(f32[3], [10, 4, 20])
  log_sums: values(f32[2], [0.69314718, 2.30258509])  # ln 2, ln 10
  log_sum_exps: values(f32[2], [1.38629436, 1000.69314718])  # ln(1 + 3), 1000 + ln 2
  shares: values(f32[2, 2], [[0.25, 0.75], [0.5, 0.5]])
  log_shares: values(f32[2, 2], [[-1.38629436, -0.28768207], [-0.69314718, -0.69314718]])
