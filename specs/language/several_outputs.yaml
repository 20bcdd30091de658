description: Outputs of different types, among them an input, a constant and one tensor twice.
tags: [language]
inputs:
  x: f32[3, 17]
constants:
  c: i8[5]
graph:
  hidden: x * 2
  same: hidden
  total: reduce_sum(hidden)
  positive: hidden > 0
outputs: [total, x, hidden, c, same, positive]
