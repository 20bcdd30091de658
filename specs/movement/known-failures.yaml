failures:
  - spec: strided_reverse.yaml
    target: cpu
    iree: 3.14
    stage: compile
    message: unrealized_conversion_cast
    reason: >-
      A strided slice fuses with the flip that reads it, which makes a vector.gather from a
      one-dimensional memref with a stride. The CPU backend has no lowering for that.
  - spec: [one_hot.yaml, patterns.yaml]
    target: vulkan
    iree: 3.14
    where: T == bf16
    stage: compile
    message: spirv.Bitcast
    reason: >-
      An integer or bool that is converted to f32 and then to bf16 becomes a spirv.Bitcast between
      types of different widths.
  - spec: scatter.yaml
    target: cuda
    iree: 3.14
    where: T == f16 and reduction != "none"
    stage: compile
    message: failed to apply fusion \+ hoisting patterns
    reason: The CUDA backend cannot fuse a scatter with the widening and narrowing around it.
  - spec: ./native.yaml
    target: cuda
    iree: 3.14
    where: op == added and T == f16
    stage: compile
    message: failed to apply fusion \+ hoisting patterns
    reason: The CUDA back end cannot fuse the widening of a slice into a scatter.
  - spec: pad
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'pad[wrap-extents2x5x17-padding0x0_1x2_3x0-f32]'
    stage: compile
    message: timeout
    reason: iree-compile does not finish a Pad that wraps.
  - spec: ./native.yaml
    iree: 3.14
    where: op == written and T == f32
    stage: compare
    message: wrote to its input x,
    reason: A scatter whose `outs` is an argument is done in the caller's buffer.
  - spec: pad
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'pad[constant-extents7x9-padding-2x3_1x-4-f16]'
    stage: compile
    message: "'tensor\\.pad' op padding must be non-negative, got -\\d+"
    reason: IREE's ONNX front end does not crop for a negative Pad.
  - spec: examples
    target: cpu
    iree: '3.14'
    via: torch
    stage: compile
    message: "'tensor\\.pad' op padding must be non-negative, got -\\d+"
    reason: IREE's PyTorch front end does not crop for a negative pad.
  - spec: pad
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'pad[constant-extents7x9-padding-2x3_1x-4-f16]'
    stage: compile
    message: "'tensor\\.pad' op padding must be non-negative, got -\\d+"
    reason: IREE's PyTorch front end does not crop for a negative pad.
  - spec: examples
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: timeout
    reason: IREE's ONNX front end never finishes decomposing a Pad in the mode wrap.
  - spec: examples_migraphx
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    message: wrote to its input past,
    reason: IREE scatters into the argument itself, which is the `outs` of the op that the ONNX front end writes.
