description: Small values of a sigmoid in f64. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: values(f64[2], [-20, -40])
graph:
  y: sigmoid(x)
