description: Γ(n) is (n - 1)!, Γ(1/2) is √π, Γ(-1/2) is -2√π, and 0 and -2 are poles.
tags: [elementwise, examples]
inputs:
  x: values(f32[8], [1, 2, 5, 0.5, -0.5, 0, -2, inf])
graph:
  y: lgamma(x)
expect:
  y: values(f32[8], [0, 0, 3.17805383, 0.572364943, 1.26551212, inf, inf, inf])
