description: Values at which a polynomial in f16 is worst. Found by opspec fuzz through IREE's front end.
inputs:
  x: values(f16[2], [0.5405, 0.543])
graph:
  y: arccos(x)
