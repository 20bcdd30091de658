description: Found by opspec fuzz. An odd number of 4-bit elements between two ops.
inputs:
  x: i4[3]
graph:
  y: reshape(x, [3, 1])
