description: Reduced from wrong. Fails on IREE 3.14.0 with --target cpu (wrong result).
inputs:
  x: values(f32, [1])
graph:
  y: exp(x)
tolerance:
  f32:
    scale: 0.0
