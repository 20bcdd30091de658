description: Found by opspec fuzz. A bf16 scatter of this size does not compile.
inputs:
  x: bf16[6, 3, 4, 60, 6]
  i: integers(i32[6, 3, 2, 60, 6], -4, 3)
  updates: bf16[6, 3, 2, 60, 6]
graph:
  y: scatter_elements(x, i, updates, reduction=mul)
