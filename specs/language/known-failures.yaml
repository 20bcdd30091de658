failures:
  - spec: zero_size.yaml
    target: vulkan
    iree: 3.14
    where: not known
    stage: run
    message: resolved to an empty buffer range
    reason: >-
      The Vulkan driver rejects a dispatch that binds a tensor whose dynamic extent is 0 at run
      time. The CPU driver runs the same graph.
  - spec: zero_size.yaml
    target: cuda
    iree: 3.14
    where: not known
    stage: run
    message: INVALID_ARGUMENT
    reason: The CUDA driver launches an empty grid, or frees an empty buffer, for an extent of 0.
  - spec: resnet_stage.yaml
    target: cuda
    iree: 3.14
    where: T == f16
    stage: compare
    message: all in channels? [1357]((,| and) [1357])*\n
    wrong:
      y with given, whole: up to 50%, off by up to 20
    reason: A 16-bit convolution with a 1x1 filter, here the projection, loses its odd channels.
  - spec: dynamic.yaml
    target: vulkan:pascal
    iree: 3.14
    fusion: merged
    where: subject == reduction
    stage: compile
    message: unresolved source materialization from \('memref
    reason: With subgroup operations, a reduction over a dynamic extent leaves a view unlowered.
  - spec: dynamic
    target: cpu
    iree: '3.14'
    via: onnx
    where: subject == slices
    stage: compile
    message: "'tensor\\.collapse_shape' op expected dimension \\d+ of collapsed type to be dynamic since one or more of"
    reason: IREE's ONNX front end writes an invalid collapse_shape for a Squeeze of a dynamic tensor.
  - spec: zero_size
    target: cpu
    iree: '3.14'
    via: onnx
    where: known == true and subject in [product, movement]
    stage: compile
    message: killed by SIGFPE
    reason: iree-compile divides by an extent of 0 in what its ONNX front end gives it.
  - spec: zero_size
    target: cpu
    iree: '3.14'
    via: torch
    where: subject in [product, movement]
    stage: compile
    message: killed by SIGFPE
    reason: iree-compile divides by an extent of 0 in what its PyTorch front end gives it.
  - spec: dynamic
    target: cpu
    iree: '3.14'
    via: onnx
    where: subject == padding
    stage: compile
    message: "'tensor\\.pad' op padding must be non-negative, got -\\d+"
    reason: IREE's ONNX front end does not crop for a negative Pad.
  - spec: dynamic
    target: cpu
    iree: '3.14'
    via: torch
    where: subject == padding
    stage: compile
    message: "'tensor\\.pad' op padding must be non-negative, got -\\d+"
    reason: IREE's PyTorch front end does not crop for a negative pad.
