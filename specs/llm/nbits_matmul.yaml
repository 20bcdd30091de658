description: >
  ONNX Runtime's product with block-quantized weights. `full` is a projection of Llama-3-8B.
tags: [llm, quantized]
sweep:
  size, M, N, K, block: [[small, 4, 16, 128, 32], [ragged, 3, 9, 40, 16], [full, 16, 4096, 4096, 32]]
  Q: [u8, u4]
  T: [f32, f16]
levels:
  default: {pick: all, where: size == ragged and Q == u8}
  full: {pick: all, where: size == full}
let:
  blocks: round_up(K, block) // block
inputs:
  x: T[M, K]
  w: Q[N, K]
  scale: uniform(T[N, blocks], 0.01, 0.1)
  zero: Q[N, blocks]
graph:
  y: matmul_nbits(x, w, scale, zero, block)
