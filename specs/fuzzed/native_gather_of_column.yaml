description: Found by opspec fuzz. IREE's gather op, on rows of one element.
inputs:
  x: f32[3, 1]
  rows: i32[2]
graph:
  y: gather(x, rows, lowering=native)
