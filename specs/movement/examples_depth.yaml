description: Channels moved into blocks and back, with the results that the definitions give.
tags: [movement]
sweep:
  T: [f32, i32]
inputs:
  deep: values(T[1, 8, 1, 1], [0, 1, 2, 3, 4, 5, 6, 7])
  wide: values(T[1, 2, 2, 2], [0, 1, 2, 3, 4, 5, 6, 7])
graph:
  spread: depth_to_space(deep, 2)
  spread_crd: depth_to_space(deep, 2, crd)
  packed: space_to_depth(wide, 2)
outputs: [spread, spread_crd, packed]
expect:
  spread: values(T[1, 2, 2, 2], [0, 2, 4, 6, 1, 3, 5, 7])
  spread_crd: values(T[1, 2, 2, 2], [0, 1, 2, 3, 4, 5, 6, 7])
  packed: values(T[1, 8, 1, 1], [0, 4, 1, 5, 2, 6, 3, 7])
