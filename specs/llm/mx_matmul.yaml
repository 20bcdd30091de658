description: Products of block-scaled floats. `full` is a projection of Llama-3-8B.
tags: [llm, quantized]
sweep:
  size, M, N, K: [[small, 32, 32, 256], [ragged, 5, 19, 96], [full, 256, 4096, 4096]]
  format, Q, S, block:
    - [mxfp4, f4e2m1fn, f8e8m0fnu, 32]
    - [mxfp8, f8e4m3fn, f8e8m0fnu, 32]
    - [nvfp4, f4e2m1fn, f8e4m3fn, 16]
levels:
  default: {pick: all, where: size == small}
  full: {pick: all, where: size == full}
inputs:
  a: Q[M, K]
  b: Q[N, K]
  a_scale: uniform(S[M, K // block], 0.25, 4)
  b_scale: uniform(S[N, K // block], 0.25, 4)
graph:
  y: scaled_matmul(a, b, a_scale, b_scale, block)
