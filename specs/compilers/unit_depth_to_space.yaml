description: Blocks of 1 move nothing. Found by opspec fuzz through IREE's ONNX front end.
inputs:
  x: values(f32[1, 2, 1, 2], [1, 2, 3, 4])
graph:
  y: depth_to_space(x, 1, mode=crd)
