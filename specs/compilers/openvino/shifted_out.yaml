description: Bits that a shift pushes out of a byte. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(u8[2], [253, 128])
  n: full(u8[2], 1)
graph:
  y: left_shift(x, n)
