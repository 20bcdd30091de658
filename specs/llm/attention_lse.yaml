description: Attention's log-sum-exp, under a causal mask and under a sliding window.
tags: [llm, attention]
sweep:
  T, lowering: [[f32, default], [f16, default], [f16, native]]
  variant: [causal, window]
inputs:
  q: T[1, 4, 24, 16]
  k: T[1, 2, 32, 16]
  v: T[1, 2, 32, 16]
graph:
  y, lse: >-
    attention(q, k, v, causal=true, offset=8 if variant == window else None,
    window=8 if variant == window else None, lowering=lowering, return_lse=true)
