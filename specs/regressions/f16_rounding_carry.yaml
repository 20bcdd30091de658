description: >-
  Rounding to f16 carries into the exponent. On cpu:generic, IREE 3.0 to 3.2 lose the carry and
  give 0.25 and 1 (iree-org/iree#20163).
tags: [regression]
inputs:
  x: values(f32[2], [0.4999, 1.9999])
graph:
  y: convert(x, f16)
expect:
  y: values(f16[2], [0.5, 2])
