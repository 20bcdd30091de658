description: The extremes of each index dtype, which a 32-bit device must not wrap into range.
tags: [movement]
sweep:
  I: [i64, u64, i32, u32, i8, u8, i16, u16]
levels:
  default: {pick: first(5)}
inputs:
  x: f32[200]
  i: edges(I[131])
  updates: f32[131]
graph:
  taken: gather(x, i)
  placed: scatter_elements(x, i, updates)
  hot: one_hot(i, 200)
outputs: [taken, placed, hot]
