description: >-
  Found by opspec fuzz, inside an attention. On Vulkan the product reads workgroup memory before it
  is written. There are two products, so that what a run leaves there is never right for the next.
inputs:
  a: f32[2, 2, 2, 2]
  b: f16[2, 2, 2, 2]
  c: f16[2, 2, 2, 2]
graph:
  y: matmul(a, convert(b, f32), out=f16)
  z: matmul(a, convert(c, f32), out=f16)
outputs: [y, z]
