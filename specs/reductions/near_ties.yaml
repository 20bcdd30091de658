description: The largest of rounded products, where a device may pick any of the nearly equal ones.
tags: [reductions]
sweep:
  op: [argmax, hardmax]
inputs:
  a: uniform(bf16[31, 129], 1, 1.2)
  b: uniform(bf16[129], 1, 1.2)
graph:
  y: op(a * b, 1)
