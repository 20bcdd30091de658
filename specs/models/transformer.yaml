description: >
  A pre-norm transformer of 12 blocks with causal attention, as GPT-2 has them. The weights have a
  variance of 1 / fan-in, so every block changes the stream by about as much as the first.
tags: [models]
define:
  dense(x, width):
    weight: normal(T[shape(x)[-1], width], 0, shape(x)[-1] ** -0.5)
    bias: normal(T[width], 0, 0.1)
    y: gemm(x, weight, bias)
  norm(x): layer_norm(x, uniform(T[D], 0.8, 1.2), normal(T[D], 0, 0.1))
  heads(x): transpose(reshape(dense(x, D), [L, H, D // H]), [1, 0, 2])
  block(x):
    n: norm(x)
    mixed: attention(heads(n), heads(n), heads(n), causal=true)
    attended: x + dense(reshape(transpose(mixed, [1, 0, 2]), [L, D]), D)
    y: attended + dense(gelu(dense(norm(attended), 4 * D)), D)
  four_blocks(x): block(block(block(block(x))))
sweep:
  T: [f16, f32, bf16]
levels:
  default: {pick: first(1)}  # each takes as long to compile as 100 small cases
let: {L: 30, D: 90, H: 3}
inputs:
  x: normal(T[L, D], 0, 1)
graph:
  y: norm(four_blocks(four_blocks(four_blocks(x))))
