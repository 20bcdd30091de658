description: Activations quantized a block at a time, with a scale from the block's largest magnitude.
tags: [llm, quantized]
sweep:
  Q, S, top: [[f4e2m1fn, f8e8m0fnu, 4], [i4, f16, 7]]
inputs:
  x: normal(f16[8, 128], 0, 3)
graph:
  scale: convert(reduce_max(abs(reshape(x, [8, 4, 32])), -1) / top, S)
  y: quantize_linear(x, scale, block_size=32, dtype=Q)
outputs: [y, scale]
