description: >
  One decoding step on a paged cache: the new keys and values go into their pages, and attention
  reads each sequence's pages. `full` has the heads of Llama-3-8B.
tags: [llm, attention]
sweep:
  size, pages, P, Hq, Hkv, E: [[small, 8, 8, 4, 2, 16], [full, 256, 32, 32, 8, 128]]
  lowering: [default, native]
  T: [f16, bf16]
levels:
  default: {pick: all, where: size == small and T == f16}
  full: {pick: all, where: size == full and T == f16}
define:
  paged(cache, table):
    rows: reshape(gather(cache, table, lowering=lowering), [2, -1, Hkv, E])
    y: transpose(rows, [0, 2, 1, 3])
inputs:
  k_cache: uniform(T[pages, P, Hkv, E], -2, 2)
  v_cache: uniform(T[pages, P, Hkv, E], -1, 1)
  q: uniform(T[2, Hq, 1, E], -2, 2)
  k: uniform(T[2, Hkv, E], -2, 2)
  v: uniform(T[2, Hkv, E], -1, 1)
  table: values(i32[2, 4], [[5, 1, 7, 3], [2, 0, 4, pages - 2]])
  past: values(i32[2, 1], [2 * P + 1, 4 * P - 1])
graph:
  slot: concat([gather_elements(table, past // P, axis=1), past % P], 1)
  k_after: scatter_nd(k_cache, slot, k, lowering=lowering)
  v_after: scatter_nd(v_cache, slot, v, lowering=lowering)
  y: >-
    attention(q, paged(k_after, table), paged(v_after, table), causal=true, offset=past,
    lowering=lowering)
outputs: [y, k_after, v_after]
in_place: {k_after: k_cache, v_after: v_cache}
