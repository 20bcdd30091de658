description: A conversion to bf16 and back must round.
tags: [iree_faults]
inputs:
  x: values(f32[2], [1.0001, 70000])
graph:
  y: convert(convert(x, bf16), f32)
expect:
  y: values(f32[2], [1, 70144])
