description: Found by opspec fuzz. A gather from a strided slice does not compile.
inputs:
  x: i32[2, 2]
  i: values(i32[2], [1, 0])
graph:
  y: gather(x[:, ::2], i)
