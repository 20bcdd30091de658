description: >
  Attention over a prompt, with grouped heads. `full` has the heads of Llama-3-8B; the window is
  Mistral's kind, and the cap Gemma 2's.
tags: [llm, attention]
sweep:
  size, Hq, Hkv, L, E: [[small, 6, 2, 32, 16], [ragged, 4, 2, 19, 24], [full, 32, 8, 256, 128]]
  T: [f16, bf16, f32]
  kind: [causal, windowed, capped]
  lowering: [default, native]
levels:
  default:
    pick: all
    where: [size == small, "[T, kind] in [[f16, causal], [bf16, windowed], [f32, capped]]"]
  full: {pick: all, where: size == full and T != f32}
inputs:
  q: T[1, Hq, L, E]
  k: T[1, Hkv, L, E]
  v: T[1, Hkv, L, E]
graph:
  y: >-
    attention(q, k, v, causal=true, lowering=lowering, window=L // 4 if kind == windowed else none,
    scale=1 if kind == capped else none, softcap=2 if kind == capped else none)
