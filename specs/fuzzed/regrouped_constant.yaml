description: Found by opspec fuzz. A driver adds the constant to one operand first, where it is lost.
inputs:
  a: values(f32[1], [1.0e+8])
  b: values(f32[1], [-1.0e+8])
graph:
  y: (a + b) + 1.5
