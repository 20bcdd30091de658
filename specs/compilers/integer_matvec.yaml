description: A product of i32 with a batch of one column. Found by opspec fuzz on Inductor 2.13.
inputs:
  a: values(i32[2, 2], [1, 2, 3, 4])
  b: values(i32[1, 2, 1], [1, 2])
graph:
  y: a @ b
