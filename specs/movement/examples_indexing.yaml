description: Each indexing op on a few numbers, with the result that its definition gives.
tags: [movement]
inputs:
  x: values(i32[2, 3], [[1, 2, 3], [4, 5, 6]])
  list: values(i64[4], [2, -3, 7, -7])
  columns: values(i64[2, 3], [[0, 0, 3], [-1, 1, -1]])
  points: values(i64[3, 2], [[1, 0], [0, -1], [1, 0]])
  each_row: values(i64[2, 1], [[2], [0]])
  updates: values(i32[2, 3], [[10, 20, 30], [40, 50, -60]])
  amounts: values(i32[3], [10, 20, 30])
graph:
  gathered: gather(x, list, 1)
  elements: gather_elements(x, columns, 1)
  at_points: gather_nd(x, points)
  batched: gather_nd(x, each_row, batch_dims=1)
  last_stays: scatter_elements(x, columns, updates, 1)
  multiplied: scatter_elements(x, columns, updates, 1, mul)
  least: scatter_elements(x, columns, updates, 1, min)
  most: scatter_elements(x, columns, updates, 1, max)
  added: scatter_nd(x, points, amounts, add)
  diagonal: eye(i32[2, 3], 1)
  lower: tril(x)
  upper: triu(x, 1)
outputs: [gathered, elements, at_points, batched, last_stays, multiplied, least, most, added,
  diagonal, lower, upper]
expect:
  gathered: values(i32[2, 4], [[3, 1, 3, 1], [6, 4, 6, 4]])
  elements: values(i32[2, 3], [[1, 1, 3], [6, 5, 6]])
  at_points: values(i32[3], [4, 3, 4])
  batched: values(i32[2], [3, 4])
  last_stays: values(i32[2, 3], [[20, 2, 3], [4, 50, -60]])
  multiplied: values(i32[2, 3], [[200, 2, 3], [4, 250, -14400]])
  least: values(i32[2, 3], [[1, 2, 3], [4, 5, -60]])
  most: values(i32[2, 3], [[20, 2, 3], [4, 50, 40]])
  added: values(i32[2, 3], [[1, 2, 23], [44, 5, 6]])
  diagonal: values(i32[2, 3], [[0, 1, 0], [0, 0, 1]])
  lower: values(i32[2, 3], [[1, 0, 0], [4, 5, 0]])
  upper: values(i32[2, 3], [[0, 2, 3], [0, 0, 6]])
