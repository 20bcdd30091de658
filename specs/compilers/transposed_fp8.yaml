description: A filter's gradient in fp8, in another layout. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: f8e5m2fnuz[1, 1, 1]
  dy: f8e5m2fnuz[1, dynamic(1), 1]
graph:
  dw: conv_backward_weights(x, dy, [1, 1, 1], filter_layout=WCN)
