description: Found by opspec fuzz. A generic convolution with a bias and a dynamic extent does not compile for the CPU.
sweep:
  extent: [batch, filter]
let:
  T: f32 if extent == "batch" else f8e4m3fnuz
inputs:
  x: T[dynamic(1), 1, 3] if extent == "batch" else T[1, 2, 1]
  w: T[1, 1, 2] if extent == "batch" else T[2, 1, dynamic(1)]
  bias: T[shape(w)[0]]
graph:
  y: conv(x, w, bias, groups=shape(x)[1], lowering=generic)
