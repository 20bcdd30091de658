description: >
  One layer of a Llama: RMS norms, grouped attention with rotary embedding, and a gated
  feed-forward network. `full` is a layer of Llama-3-8B, with 218 million weights.
tags: [llm, models]
sweep:
  size, L, Hq, Hkv, E, F: [[small, 16, 4, 2, 16, 160], [full, 16, 32, 8, 128, 14336]]
  T, lowering: [[f16, default], [f16, native], [bf16, native], [f32, default]]
let:
  D: Hq * E
levels:
  default: {pick: all, where: size == small and T == f16}
  full: {pick: all, where: size == full and T == f16}
define:
  linear(x, w): einsum([x, w], "li,oi->lo")
  heads(x): transpose(reshape(x, [L, -1, E]), [1, 0, 2])
inputs:
  x: normal(T[L, D], 0, 1)
  cosines: uniform(T[L, E // 2], -1, 1)
  sines: uniform(T[L, E // 2], -1, 1)
  attention_gain: uniform(T[D], 0.8, 1.2)
  wq: normal(T[D, D], 0, D ** -0.5)
  wk: normal(T[Hkv * E, D], 0, D ** -0.5)
  wv: normal(T[Hkv * E, D], 0, D ** -0.5)
  wo: normal(T[D, D], 0, D ** -0.5)
  network_gain: uniform(T[D], 0.8, 1.2)
  gate: normal(T[F, D], 0, D ** -0.5)
  up: normal(T[F, D], 0, D ** -0.5)
  down: normal(T[D, F], 0, F ** -0.5)
graph:
  n: rms_norm(x, attention_gain)
  q: rotary_embedding(heads(linear(n, wq)), cosines, sines)
  k: rotary_embedding(heads(linear(n, wk)), cosines, sines)
  mixed: attention(q, k, heads(linear(n, wv)), causal=true, lowering=lowering)
  attended: x + linear(reshape(transpose(mixed, [1, 0, 2]), [L, D]), wo)
  m: rms_norm(attended, network_gain)
  y: attended + linear(swish(linear(m, gate)) * linear(m, up), down)
