description: The sum of a negation, which the gradient of a norm has. Found by opspec fuzz.
tags: [iree_faults]
inputs:
  x: f32[2, 2, 2, 2, 4]
graph:
  y: reduce_sum(-x)
