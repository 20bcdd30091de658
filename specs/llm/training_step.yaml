description: A decoder layer's loss on the next token, its gradients, and a step of SGD.
tags: [llm]
sweep:
  T: [f32, bf16]
  size, L, E, heads, F, V: [[small, 8, 16, 2, 32, 24], [full, 128, 256, 4, 896, 1024]]
levels:
  default: {where: size == small and T == f32}
  full: {where: size == full}
let:
  spread: E ** -0.5
define:
  split_heads(x): transpose(reshape(x, [L, heads, -1]), [1, 0, 2])
inputs:
  tokens: integers(i32[L + 1], 0, V - 1)
  embedding: normal(T[V, E], 0, 1)
  gain: uniform(T[E], 0.5, 1.5)
  wqkv: normal(T[E, 3 * E], 0, spread)
  wup: normal(T[E, 2 * F], 0, spread)
  wdown: normal(T[F, E], 0, F ** -0.5)
graph:
  x: gather(embedding, tokens[:-1])
  q, k, v: split(rms_norm(x, gain) @ wqkv, 3, axis=1)
  seen: attention(split_heads(q), split_heads(k), split_heads(v), causal=true)
  h: x + reshape(transpose(seen, [1, 0, 2]), [L, E])
  gate, up: split(rms_norm(h) @ wup, 2, axis=1)
  out: h + (swish(gate) * up) @ wdown
  logits: convert(rms_norm(out) @ transpose(embedding), f32) * spread
  loss: -reduce_mean(gather_elements(log_softmax(logits), tokens[1:, None], 1))
  d_embedding, d_gain, d_wqkv, d_wup, d_wdown: grad(loss, [embedding, gain, wqkv, wup, wdown])
  new_wdown: wdown - 0.125 * d_wdown
outputs: [loss, d_embedding, d_gain, d_wqkv, d_wup, d_wdown, new_wdown]
