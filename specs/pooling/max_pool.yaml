description: max_pool of integers over their whole range, and of NaN and infinities.
tags: [pooling]
sweep:
  T: [i8, u8, f32, f16, i32, u32, i64]
levels:
  default:
    pick: first(3)
inputs:
  x: edges(T[1, 3, 7, 9])
graph:
  y: max_pool(x, [1, 2], stride=2, padding=[0, 1])
