description: A language model's head and its loss, with holes in the labels, and both gradients.
tags: [llm, losses]
sweep:
  T: [f32, bf16]
  size, L, E, V: [[small, 16, 16, 50], [full, 128, 512, 32000]]
levels:
  default: {where: size == small}
  full: {where: size == full}
inputs:
  x: T[L, E]
  w: normal(T[V, E], 0, E ** -0.5)
  labels: class_labels(i32[L], V)
graph:
  loss: cross_entropy(convert(x @ transpose(w), f32), labels)
  dx, dw: grad(loss, [x, w])
outputs: [loss, dx, dw]
