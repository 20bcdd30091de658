description: >
  fp8 adds up in f32, and gives f32 or fp8. IREE rounds an f32 just under fp8's smallest normal to
  0. That never shows here, whatever the seed: a result in fp8 is a sum of whole numbers.
tags: [conv, fp8]
sweep:
  op: [conv, conv_backward_data, conv_backward_weights]
  T: [f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz]
  narrow: [false, true]
  lowering: [named, generic, im2col]
levels:
  default: {pick: pairwise}
inputs:
  a: integers(T[3, 3, 5, 5], -1, 2) if narrow else T[3, 3, 5, 5]
  b: integers(T[3, 3, 5, 5], -1, 1) if narrow else T[3, 3, 5, 5]
graph:
  wanted: none if op == conv else [3, 3, 5, 5]
  y: op(a, b, wanted, padding=2, out=T if narrow else f32, lowering=lowering)
