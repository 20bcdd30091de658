description: >
  Attention for the next tokens of sequences of unlike lengths, whose caches are partly filled.
  `full` has the heads of Llama-3-8B.
tags: [llm, attention]
sweep:
  size, Hq, Hkv, S, E: [[small, 4, 2, 48, 16], [full, 32, 8, 1024, 128]]
  T: [f16, bf16, f32]
  L, windowed: [[1, false], [4, true]]
  lowering: [default, native]
levels:
  default: {pick: all, where: [size == small, T == (bf16 if windowed else f16)]}
  full: {pick: all, where: size == full and T != f32}
inputs:
  q: normal(T[3, Hq, L, E], 0, 1)
  k: normal(T[3, Hkv, S, E], 0, 1)
  v: T[3, Hkv, S, E]
  past: values(i32[3, 1], [2, S // 3, S - L])
graph:
  y: >-
    attention(q, k, v, causal=true, offset=past, window=S // 4 if windowed else none,
    lowering=lowering)
