description: Attention over each half of the keys, merged by the log-sum-exps as in ring attention, and its gradients.
tags: [llm, attention]
sweep:
  T: [f32, f16]
inputs:
  q: T[2, 8, 16]
  k: T[2, 32, 16]
  v: T[2, 32, 16]
  dy: f32[2, 8, 16]
graph:
  a, a_lse: attention(q, k[:, :16], v[:, :16], return_lse=true)
  b, b_lse: attention(q, k[:, 16:], v[:, 16:], return_lse=true)
  share: sigmoid(a_lse - b_lse)[..., None]
  y: a * share + b * (1 - share)
  dq, dk, dv: grad(y, [q, k, v], dy)
outputs: [y, dq, dk, dv]
