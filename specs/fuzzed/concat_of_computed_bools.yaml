description: Found by opspec fuzz. The compiler crashes on a concatenation of sliced, computed bools.
inputs:
  x: f32[2]
  b: bool[1, 1]
graph:
  y: concat([(x > 0)[:1, None], b])
