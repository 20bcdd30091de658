description: Views of 1 to 8, and a gradient, which has the view's shape.
tags: [examples]
inputs:
  flat: values(f32[8], [1, 2, 3, 4, 5, 6, 7, 8])
  x: strided(values(f32[2, 2], [[1, 2], [3, 4]]), [1, 3])
graph:
  columns: as_strided(flat, [2, 3], [1, 2])
  windows: as_strided(flat, [3, 3], [2, 1])
  repeated: as_strided(flat, [2, 2], [0, 7])
  dx: grad(reduce_sum(x * x), x)
outputs: [columns, windows, repeated, dx]
expect:
  columns: values(f32[2, 3], [[1, 3, 5], [2, 4, 6]])
  windows: values(f32[3, 3], [[1, 2, 3], [3, 4, 5], [5, 6, 7]])
  repeated: values(f32[2, 2], [[1, 8], [1, 8]])
  dx: values(f32[2, 2], [[2, 4], [6, 8]])
