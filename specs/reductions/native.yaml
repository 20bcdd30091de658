description: The ops along an axis that IREE has kernels of its own for, in those forms.
tags: [reductions, native]
sweep:
  op: [softmax, argmax, last_argmin, best, best_at, cumsum]
  lowering: [native]
  T: [f32, f16, bf16]
  dims, axis: [[[5, 67], 1], [[9, 3, 2], 0]]
levels:
  default: {pick: all, where: T == (f32 if axis else f16) and (axis or op != cumsum)}
define:
  last_argmin(x, axis, lowering): argmin(x, axis, true, true, lowering)
  best(x, axis, lowering): top_k(x, 4, axis, false, lowering)[0]
  best_at(x, axis, lowering): top_k(x, 4, axis, true, lowering)[1]
inputs:
  x: T[*dims]
graph:
  y: op(x, axis, lowering=lowering)
