description: Tensors with no axes, as operands and as results.
tags: [language]
sweep:
  T: [f32, f16, i32]
inputs:
  s: integers(T, 2, 9)
  v: integers(T[17], 1, 9)
graph:
  squared: s * s + 1
  scaled: v * s
  total: reduce_sum(s) + reduce_max(v)
  inner: v @ v
  item: v[-2]
  raised: reshape(s, [1, 1])
  lowered: reshape(v[:1], [])
  moved: flip(transpose(s))[...]
  stacked: stack([s, squared])
outputs: [squared, scaled, total, inner, item, raised, lowered, moved, stacked]
