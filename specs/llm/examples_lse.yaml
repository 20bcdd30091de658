description: Every score is 2, so the log-sum-exp is 2 plus the logarithm of the number of keys in sight.
tags: [llm, attention, examples]
inputs:
  q: full(f32[4, 1], 2)
  k: full(f32[3, 1], 1)
  v: values(f32[3, 1], [1, 3, 8])
graph:
  y, lse: attention(q, k, v, causal=true, offset=-1, return_lse=true)
expect:
  y: values(f32[4, 1], [0, 1, 2, 4])
  lse: values(f32[4], [-inf, 2, 2.69314718, 3.09861229])
