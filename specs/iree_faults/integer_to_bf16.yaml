description: An integer converts to bf16.
tags: [iree_faults]
inputs:
  x: values(u8[3], [0, 3, 255])
graph:
  y: convert(x, bf16)
expect:
  y: values(bf16[3], [0, 3, 255])
