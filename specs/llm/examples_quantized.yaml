description: 4-bit and block-scaled values, worked out from their definitions.
tags: [llm, quantized, examples]
inputs:
  bytes: values(u8[2], [0x21, 0xF7])
  x: values(f32[8], [0.25, 0.7, 2.5, 3.5, 5, -7, 100, -0.3])
  a: values(f4e2m1fn[1, 4], [1, -0.5, 6, 3])
  b: values(f4e2m1fn[2, 4], [[2, 4, 1, 0], [0, 1, 0.5, -2]])
  a_scale: values(f8e8m0fnu[1, 2], [2, 0.25])
  b_scale: values(f8e8m0fnu[2, 2], [[1, 8], [0.5, 1]])
  row: values(f32[1, 3], [1, -2, 4])
  codes: values(u8[2, 3], [[9, 6, 15], [0, 3, 2]])
  steps: values(f32[2, 2], [[0.5, 0.25], [2, 1]])
  zeros: values(u8[2, 2], [[8, 8], [1, 3]])
graph:
  nibbles: convert(bitcast(bytes, i4), i8)
  small: convert(x, f4e2m1fn)
  exponent: convert(x, f8e8m0fnu)
  restored: dequantize_linear(a, a_scale, block_size=2)
  product: scaled_matmul(a, b, a_scale, b_scale, 2)
  projected: matmul_nbits(row, codes, steps, zeros, 2)
outputs: [nibbles, small, exponent, restored, product, projected]
expect:
  nibbles: values(i8[4], [1, 2, 7, -1])
  small: values(f4e2m1fn[8], [0, 0.5, 2, 4, 4, -6, 6, -0.5])
  exponent: values(f8e8m0fnu[8], [0.25, 0.5, 2, 2, 4, 4, 64, 0.25])
  restored: values(f32[1, 4], [2, -1, 1.5, 0.75])
  product: values(f32[1, 2], [12, -1.25])
  projected: values(f32[1, 2], [9.5, -14])
