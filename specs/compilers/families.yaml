description: An op of every family in one graph, for compilers that are slow to start.
inputs:
  x: f32[2, 4, 6, 6]
  i: integers(i64[5], 0, 3)
  n: i32[7]
constants:
  w: f32[4, 4, 3, 3]
  block.weight: f32[3, 4, 3, 3]
  block.bias: f32[3]
  m: f32[6, 5]
graph:
  activated: gelu(x)
  summed: x * x + 2
  masked: n & 60
  blocked: conv_block(x, 'block', activation=relu)
  converted: convert(x, f16)
  convolved: conv(x, w, padding=1)
  curved: exp(x)
  gathered: gather(x, i, 1)
  chosen: where(x > 0, x, 2)
  normed: layer_norm(x)
  padded: pad(x, 1, mode=reflect, axes=[2, 3])
  pooled: max_pool(x, 2)
  product: x @ m
  attended: attention(x, x, x, causal=true)
  quantized: quantize_linear(x, 0.0078125, dtype=i8)
  ranked: argmax(x, 1)
  reduced: reduce_sum(x, [0, 2])
  resized: resize(x, 2, mode=linear, axes=[2, 3])
  moved: transpose(x)[1:, ::2]
outputs: [activated, summed, masked, blocked, converted, convolved, curved, gathered, chosen, normed,
          padded, pooled, product, attended, quantized, ranked, reduced, resized, moved]
