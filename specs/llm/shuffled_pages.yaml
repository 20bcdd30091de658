description: Attention on a paged cache whose pages lie in random order, with its log-sum-exp.
tags: [llm, attention]
sweep:
  T: [f16, f32]
define:
  paged(cache, table): transpose(reshape(gather(cache, table), [2, -1, 2, 16]), [0, 2, 1, 3])
inputs:
  q: T[2, 4, 1, 16]
  k_cache: T[12, 8, 2, 16]
  v_cache: T[12, 8, 2, 16]
  table: page_table(i32[2, 4], 12)
  past: values(i32[2, 1], [17, 31])
graph:
  y, lse: >-
    attention(q, paged(k_cache, table), paged(v_cache, table), causal=true, offset=past,
    return_lse=true)
