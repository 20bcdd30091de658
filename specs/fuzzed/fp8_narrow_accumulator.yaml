description: Found by opspec fuzz. IREE cannot widen fp8 to f16.
inputs:
  a: integers(f8e4m3fnuz[2, 2], 1, 4)
  b: integers(f8e4m3fnuz[2, 2], 1, 4)
graph:
  y: matmul(a, b, accumulate=f16)
