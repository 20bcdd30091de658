description: >
  Functions and arithmetic in fp8, which compute in f32 and round once. The results stay clear of
  the smallest normal, which iree_faults/fp8_below_smallest_normal.yaml tests.
tags: [elementwise]
sweep:
  - op: [exp, log, negative, round, gelu]
    T: [f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz]
    operands: [1]
  - op: [add, multiply, divide, maximum]
    T: [f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz]
    operands: [2]
levels:
  default: {pick: all, where: op == multiply}
inputs:
  a: uniform(T[3, 67], 0.25, 4)
  b: uniform(T[3, 67], 0.5, 2)
graph:
  y: op(a) if operands == 1 else op(a, b)
