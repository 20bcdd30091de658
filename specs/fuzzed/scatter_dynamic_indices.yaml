description: Found by opspec fuzz. A scatter with dynamic indices and static updates does not compile.
inputs:
  x: f32[3]
  indices: values(i32[dynamic(2)], [2, 0])
  updates: f32[2]
graph:
  y: scatter_elements(x, indices, updates)
