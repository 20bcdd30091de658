description: Found by opspec fuzz. IREE's attention op with one key, of one element.
inputs:
  q: f32[5, 1]
  k: f32[1, 1]
  v: f32[1, 2]
graph:
  y: attention(q, k, v, lowering=native)
