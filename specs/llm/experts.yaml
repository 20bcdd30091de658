description: >
  A mixture of experts: a router picks two for each token, and their gated results are mixed.
  `full` has the width of Llama-3-8B.
tags: [llm]
sweep:
  size, tokens, D, F: [[small, 12, 32, 16], [full, 4, 4096, 512]]
  T, lowering: [[f16, default], [f32, native], [bf16, default]]
levels:
  default: {pick: all, where: size == small and T != bf16}
  full: {pick: all, where: size == full and T != bf16}
inputs:
  x: normal(T[tokens, D], 0, 1)
  router: normal(T[D, 8], 0, D ** -0.5)
  up: normal(T[8, D, F], 0, D ** -0.5)
  down: normal(T[8, F, D], 0, F ** -0.5)
graph:
  scores, chosen: top_k(matmul(x, router, out=f32), 2, lowering=lowering)
  shares: convert(softmax(scores, lowering=lowering), T)
  hidden: swish(einsum([x, gather(up, chosen, lowering=lowering)], "td,tkdf->tkf"))
  results: einsum([hidden, gather(down, chosen, lowering=lowering)], "tkf,tkfd->tkd")
  y: einsum([shares, results], "tk,tkd->td")
