description: log10, apart because it does not link on the CPU.
tags: [elementwise]
inputs:
  x: values(f32[4], [0.125, 1, 10, 1000])
graph:
  y: log10(x)
outputs: [y]
expect:
  y: values(f32[4], [-0.903089987, 0, 1, 3])
