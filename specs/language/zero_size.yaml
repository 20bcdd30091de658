description: Tensors with no elements, known at compile time or only when the module runs.
tags: [language]
sweep:
  known: [true, false]
  subject: [elementwise, reduction, product, convolution, movement, indexing]
let:
  n: 0 if known else dynamic(0)
define:
  elementwise(e, x): "[e * 2 + x[0], x + 1]"
  reduction(e, x): "[reduce_max(e, 1), reduce_sum(e, 0) + x]"
  product(e, x): "[e @ transpose(x), transpose(e) @ e + x[0]]"
  convolution(e, x): "[conv(unsqueeze(e, 1), reshape(x, [1, 1, 15])[..., :3]), x + 1]"
  movement(e, x): "[reshape(e[:, ::-1], [5, -1]), concat([e, x, pad(e, 1, axes=0)])]"
  indexing(e, x): "[gather(x, convert(e, i32)), scatter_elements(x, convert(e, i32), e)]"
inputs:
  e: f32[n, 5]
  x: f32[3, 5]
graph:
  empty, filled: subject(e, x)
