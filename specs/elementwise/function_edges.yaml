description: >
  The math functions at zeros, subnormals, extremes, NaN and Inf. Those that IREE gets wrong
  at some of these are in iree_faults/math_ranges.yaml.
tags: [elementwise]
sweep:
  op: [exp, log, sqrt, tanh, exp2, expm1, log2, log1p, rsqrt, reciprocal, arcsin, arctan, sinh,
       cosh, arctanh, erf]
  T: [f32, f16, bf16]
levels:
  default: {pick: first(4), where: T == f32}
inputs:
  x: edges(T[41])
graph:
  y: op(x)
