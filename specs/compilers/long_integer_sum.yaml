description: A sum of i64 beyond what f64 holds. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: values(i64[2], [9007199254740993, 2])
graph:
  y: reduce_sum(x)
expect:
  y: values(i64, [9007199254740995])
