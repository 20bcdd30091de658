description: >
  A transpose that is added to its own index. IREE 3.1 to 3.8 move the transpose past the addition and leave the
  index as it was, if the two share a generic, as with --fusion merged. Mended by IREE's pull request 22248.
tags: [regression]
inputs:
  x: f32[2, 3, 4]
graph:
  moved: transpose(x, [1, 2, 0])
  y: moved + iota(f32[3, 4, 2], 0)
