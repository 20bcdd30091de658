description: 'Reduced from functions[tanh]. Fails on IREE 3.14.0 with --target cpu (compile error: iree-lld: error: undefined symbol).'
inputs:
  x: f64
graph:
  y: tanh(x)
