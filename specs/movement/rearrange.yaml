description: Ops that take a tensor and a list of axes or extents.
tags: [movement]
sweep:
  op, extents, argument:
    - [transpose, [17, 33], [1, 0]]
    - [transpose, [2, 1, 5, 9], [0, 2, 3, 1]]
    - [transpose, [3, 2, 5, 1, 7], [-1, 2, 0, 3, 1]]
    - [reshape, [3, 1, 34], [17, -1, 2]]
    - [reshape, [2, 3, 5, 7], [6, 1, 7, 5]]
    - [broadcast, [5, 1], [3, 5, 17]]
    - [unsqueeze, [3, 17], [0, -1]]
    - [squeeze, [1, 7, 1, 9], [0, -2]]
    - [flatten, [2, 3, 5, 7], -2]
    - [flip, [4, 3, 3, 3], [2, 3]]
    - [flip, [5, 1, 33], [0, 1, -1]]
    - [tile, [3, 1, 5], [2, 3, 2]]
    - [tile, [17], [2, 3]]
    - [depth_to_space, [2, 18, 3, 5], 3]
    - [space_to_depth, [2, 3, 6, 10], 2]
    - [tril, [2, 9, 17], 1]
    - [triu, [17, 5], -3]
  T: [f32, i8, f16, bf16, f64, f8e4m3fn, f8e5m2fnuz, i64, u16, bool]
levels:
  default: {where: "T in [f32, i8]"}
inputs:
  x: T[*extents]
graph:
  y: op(x, argument)
