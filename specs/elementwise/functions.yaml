description: Each math function over a wide stretch of its domain.
tags: [elementwise]
sweep:
  op, low, high:
    - [exp, -10, 10]
    - [exp2, -14, 15]
    - [expm1, -2, 2]
    - [log, 0.01, 8]
    - [log2, 0.01, 8]
    - [log10, 0.01, 8]
    - [log1p, -0.99, 4]
    - [sqrt, 0, 100]
    - [rsqrt, 0.01, 100]
    - [reciprocal, 0.01, 100]
    - [sin, -100, 100]
    - [cos, -100, 100]
    - [tan, -1.5, 1.5]
    - [arcsin, -1, 1]
    - [arccos, -1, 1]
    - [arctan, -4, 4]
    - [sinh, -10, 10]
    - [cosh, -10, 10]
    - [tanh, -5, 5]
    - [arcsinh, -1, 20]
    - [arccosh, 1, 20]
    - [arctanh, -0.99, 0.99]
    - [erf, -4, 4]
    - [lgamma, -6, 12]
  T: [f32, f16, bf16, f64]
# That one is iree_faults/f64_expm1.yaml.
where: not (op == expm1 and T == f64)
levels:
  default:
    pick: all
    where: T == f32 or (op == exp and T != f64)
inputs:
  x: uniform(T[7, 67], low, high)
graph:
  y: op(x)
