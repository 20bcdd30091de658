description: >
  4-bit data and power-of-two scales as inputs, constants and outputs. An odd last extent is not
  packed on the way in and out.
tags: [llm, quantized]
sweep:
  Q: [i4, u4, f4e2m1fn, f8e8m0fnu]
  N: [32, 7]
levels:
  default: {pick: all, where: N == 32 or Q == i4}
inputs:
  narrow: Q[3, N]
  wide: uniform(f32[3, N], 0.1 if Q == f8e8m0fnu else -10, 18)
constants:
  weights: Q[3, N]
graph:
  widened: convert(narrow, f32) + 32 * convert(weights, f32)
  narrowed: convert(wide, Q)
outputs: [widened, narrowed]
