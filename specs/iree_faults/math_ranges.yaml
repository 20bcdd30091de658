description: Arguments at which the formula that IREE puts in a math function's place breaks down.
tags: [iree_faults]
sweep:
  op, argument:
    - [sin, 1.0e+11]
    - [cos, 1.0e+11]
    - [tan, 1.0e+11]
    - [sinh, 89]
    - [cosh, 89]
    - [arcsinh, -10000]
    - [arcsinh, 1.0e+20]
    - [arccosh, 1.0e+20]
    - [arccos, 2.5]
inputs:
  x: values(f32[3], [argument, 1, nan])
graph:
  y: op(x)
