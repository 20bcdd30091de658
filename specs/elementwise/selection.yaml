description: where and clip, with operands that broadcast and limits that cross or are left out.
tags: [elementwise]
sweep:
  T: [f32, i8, f16, bf16, f64, i32, i64, u8, u64, f8e4m3fn]
levels:
  default: {pick: first(2)}
inputs:
  c: bool[5, 1, 17]
  x: T[5, 3, 17]
  low: T[3, 1]
  high: T[17]
graph:
  chosen: where(c, x, high)
  both: clip(x, low, high)
  below: clip(x, max=high)
  above: clip(x, min=high)
  mostly: undefined_where(iota(i32[17]) == 3, x)
outputs: [chosen, both, below, above, mostly]
