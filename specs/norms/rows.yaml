description: >-
  Layer and RMS norm. With a mean of 1000, a variance taken as mean(x * x) - mean(x) ** 2 is wrong.
tags: [norms]
sweep:
  op: [layer_norm, rms_norm]
  T, dims, axis, centre:
    - [f32, [5, 65], -1, 1000]
    - [f16, [3, 7, 9], 1, 0]
    - [bf16, [2, 769], -1, 0]
    - [f8e4m3fn, [3, 17], -1, 0]
    - [f64, [7, 3], 0, 0]
levels:
  default:
    pick: all
    where: bits(T) == 16 or T == f32
inputs:
  x: normal(T[*dims], centre, 1)
  scale: T[*dims[axis:]]
  bias: T[dims[-1]]
graph:
  y: op(x, scale, bias, axis) if op == layer_norm else op(x, scale, axis)
