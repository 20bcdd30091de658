description: Block-wise quantization between two transposes. Found by opspec fuzz on ONNX Runtime 1.32.
inputs:
  x: f32[8, 3]
  scale: uniform(f32[3, 2], 0.01, 0.02)
graph:
  q: quantize_linear(transpose(x), scale, axis=1, block_size=4)
  y: transpose(q)
