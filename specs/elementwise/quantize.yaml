description: Quantization with one scale, one for each channel, and one for each block, the last cut short.
tags: [elementwise]
sweep:
  op: [quantize_linear, dequantize_linear]
  scales, axis, block: [[[], 1, 0], [[7], -2, 0], [[3, 7, 5], 2, 8]]
  Q, T: [[u8, f32], [i8, f16], [f8e4m3fn, f32], [i16, f32], [u16, f32], [i32, f32], [f8e5m2, bf16]]
levels:
  default: {pick: first(3), where: Q == u8 or len(scales) == 1}
inputs:
  # Floats stay clear of fp8's smallest normal.
  x: uniform(T[3, 7, 33], 1 if floating(Q) else -40, 40) if op == quantize_linear else Q[3, 7, 33]
  scale: uniform(T[*scales], 0.05, 0.5)
  zero_point: integers(Q[*scales], 0, 0 if floating(Q) else 100)
graph:
  y: op(x, scale, zero_point, axis=axis, block_size=block)
