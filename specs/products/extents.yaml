description: Products whose extents the compiler does not know, and products of nothing.
tags: [products, dynamic]
sweep:
  B, M, K: [[2, 5, 17], [3, 1, 2]]
inputs:
  a: f32[dynamic(B), dynamic(M), dynamic(K)]
  b: f32[dynamic(K), 7]
  empty: f32[7, 0]
graph:
  product: matmul(a, b)
  summed: einsum([a, b], "bmk,kn->nb")
  attended: attention(a, a, a, causal=true)
  only_bias: gemm(empty, empty, b[0], trans_b=true)
  nothing: matmul(b, empty)
outputs: [product, summed, attended, only_bias, nothing]
