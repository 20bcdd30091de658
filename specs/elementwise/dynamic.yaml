description: Broadcasting along extents that the compiler does not know.
tags: [elementwise]
sweep:
  N, M: [[5, 33], [1, 17], [67, 1], [0, 3]]
levels:
  default: {pick: first(2)}
inputs:
  a: f32[dynamic(N), dynamic(M)]
  b: f32[dynamic(M)]
  c: f16[dynamic(N), 1]
graph:
  y: where(a < b, gelu(a), b * c)
