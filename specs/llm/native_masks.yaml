description: IREE's own attention with each kind of mask. Under `blind`, the first query sees no key.
tags: [llm, attention, native]
sweep:
  T: [f32, f16]
  masking: [unmasked, additive, blind]
levels:
  default: {pick: all, where: (T == f16) == (masking == additive)}
inputs:
  q: T[2, 16, 16]
  k: T[2, 32, 16]
  v: T[2, 32, 16]
  bias: uniform(T[16, 32], -4, 0)
graph:
  mask: bias if masking == additive else none if masking == unmasked else bias * iota(T[16, 1]) < 0
  y: attention(q, k, v, mask, lowering=native)
