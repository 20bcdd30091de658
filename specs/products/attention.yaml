description: Attention with each kind of mask. Keys and values are shared between the heads.
tags: [products, attention]
sweep:
  T: [f32, f16, bf16]
  masking: [unmasked, boolean, additive]
  causal: [false, true]
  L, S, E: [[5, 17, 9], [33, 7, 16], [1, 65, 8]]
levels:
  default:
    pick: all
    where: >-
      (T == f32 and L == 5 and causal == (masking == unmasked)) or
      (T == f16 and L == 33 and masking == boolean) or
      (T == bf16 and L == 1 and masking == unmasked and not causal)
inputs:
  q: normal(T[2, 3, L, E], 0, 1)
  k: normal(T[2, 1, S, E], 0, 1)
  v: T[2, 1, S, 7]
  mask: bool[2, 1, L, S] if masking == boolean else uniform(T[L, S], -4, 0)
graph:
  y: attention(q, k, v, causal=causal) if masking == unmasked else attention(q, k, v, mask, causal)
