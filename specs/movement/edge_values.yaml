description: Moving an element keeps it, be it NaN, infinite, subnormal or the largest of its dtype.
tags: [movement]
sweep:
  T: [f32, f16, bf16, f64, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, i8, i16, i32, i64, u8, u16, u32, u64, bool]
inputs:
  x: edges(T[5, 13])
  i: values(i32[5], [4, 0, 3, 1, 2])
graph:
  turned: transpose(x)
  reversed: flip(x, 1)
  joined: concat([x, x[1:3]])
  padded: pad(x, 1, value=1)
  taken: gather(x, i)
  placed: scatter_nd(x, unsqueeze(i[:2], 1), x[2:4])
  kept: barrier(x)
outputs: [turned, reversed, joined, padded, taken, placed, kept]
