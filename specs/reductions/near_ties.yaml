description: The largest of rounded products, where a device may pick any of the nearly equal ones.
tags: [reductions]
sweep:
  op: [argmax, hardmax, argsort]
  T: [bf16, f16]
levels:
  default:
    pick: all
    where: (op == argmax) == (T == bf16)
inputs:
  a: uniform(T[31, 129], 1, 1.2)
  b: uniform(T[129], 1, 1.2)
graph:
  y: op(a * b, 1)
