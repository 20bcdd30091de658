description: >
  4-bit weights with a scale and a zero point for each block, as in AWQ and GPTQ. One row is a
  decoding step. IREE fuses the widening into the product only if that is `grouped`, with an axis
  for the blocks. `full` is a projection of Llama-3-8B.
tags: [llm, quantized]
sweep:
  size, N, K, block: [[small, 16, 128, 32], [ragged, 9, 40, 16], [full, 4096, 4096, 128]]
  Q, M: [[u4, 1], [i4, 16]]
  grouped: [true, false]
  T: [f16, f32]
levels:
  default: {pick: all, where: size == small and T == f16 and (grouped or M == 1)}
  full: {pick: all, where: size == full and T == f16 and grouped}
where: K % block == 0 or not grouped
let:
  blocks: round_up(K, block) // block
inputs:
  x: T[M, K]
  w: Q[N, K]
  scale: uniform(T[N, blocks], 0.01, 0.1)
  zero: Q[N, blocks]
graph:
  wide: dequantize_linear(w, scale, zero, block_size=block)
  y: >-
    einsum([reshape(x, [M, -1, block]), reshape(wide, [N, -1, block])], "mgk,ngk->mn")
    if grouped else einsum([x, wide], "mk,nk->mn")
