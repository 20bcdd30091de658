description: A u32 with its top bit set. Found by opspec fuzz on OpenVINO 2026.5.
inputs:
  x: values(u32[2], [4294967294, 4294967290])
graph:
  y: abs(x)
