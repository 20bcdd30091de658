description: A negative base has whole powers, and 0 to the power 0 is 1.
tags: [iree_faults]
sweep:
  base, exponent, power: [[-2, 3, -8], [0, 0, 1]]
inputs:
  a: values(f32[2], [base, 2])
  b: values(f32[2], [exponent, 2])
graph:
  y: a ** b
expect:
  y: values(f32[2], [power, 4])
