description: >
  Top-p sampling: the likeliest tokens that make up 90% stay, and `draw` picks among them. IREE's
  sort takes quadratic time, so `full` first keeps 64 of Llama-3-8B's 128,256 tokens, as servers do.
tags: [llm]
sweep:
  size, vocabulary: [[small, 64], [full, 128256]]
  T: [f32, bf16]
levels:
  default: {pick: all, where: size == small and T == f32}
  full: {pick: all, where: size == full}
inputs:
  logits: normal(T[4, vocabulary], 0, 2)
  draw: uniform(f32[4, 1], 0, 1)
graph:
  best, tokens: top_k(logits, 64) if size == full else [logits, iota(i64[4, 64], 1)]
  p: softmax(convert(sort(best, descending=true), f32) / 0.8)
  kept: where(cumsum(p, -1, exclusive=true) < 0.9, p, 0)
  place: argmax(cumsum(kept, -1) > draw * reduce_sum(kept, -1, keepdims=true), -1, keepdims=true)
  token: gather_elements(tokens, gather_elements(argsort(best, descending=true), place, 1), 1)
outputs: [token, kept]
