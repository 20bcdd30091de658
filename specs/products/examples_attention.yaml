description: Attention with scores of 0 and ln 3, so that the weights are 1/2 or 1/4 and 3/4.
tags: [products, examples]
inputs:
  q: values(f32[2, 4], [[0, 0, 0, 0], [1, 1, 0, 0]])
  k: values(f32[2, 4], [[0, 0, 5, 5], [1.0986123, 1.0986123, 0, 0]])
  v: values(f32[2, 1], [4, 8])
  keep: values(bool[2, 2], [[false, false], [false, true]])
  added: values(f32[2], [1.0986123, 0])
graph:
  plain: attention(q, k, v)
  scaled: attention(q, k, v, scale=1)
  ordered: attention(q, k, v, causal=true)
  kept: attention(q, k, v, keep)
  tilted: attention(q, k, v, added)
outputs: [plain, scaled, ordered, kept, tilted]
expect:
  plain: values(f32[2, 1], [6, 7])
  scaled: values(f32[2, 1], [6, 7.6])
  ordered: values(f32[2, 1], [4, 7])
  kept: values(f32[2, 1], [0, 8])
  tilted: values(f32[2, 1], [5, 6])
