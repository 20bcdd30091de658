description: Every second element of a vector, backwards. Found by opspec fuzz.
tags: [movement]
inputs:
  x: i32[2, 3]
graph:
  y: x[-1, ::-2]
