description: Found by opspec fuzz. A window's mask, for one query that two heads share.
inputs:
  q: f32[1, 1]
  k: f32[2, 64, 1]
  v: f32[2, 64, 1]
graph:
  y: attention(q, k, v, window=1)
