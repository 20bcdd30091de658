description: A value just below fp8's smallest normal rounds up to it.
tags: [iree_faults]
sweep:
  T, exponent: [[f8e4m3fn, -6], [f8e4m3fnuz, -7], [f8e5m2, -14], [f8e5m2fnuz, -15]]
let:
  smallest: 2.0 ** exponent
inputs:
  x: values(f32[2], [0.99 * smallest, smallest])
graph:
  y: convert(x, T)
expect:
  y: full(T[2], smallest)
