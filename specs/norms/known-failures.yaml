failures:
  - spec: channels
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: layout == NDHWC and bits(T) == 16
    stage: compare
    wrong:
      y: 70% to 100%, off by 0.03 to 6
    reason: >-
      With the widening to f32 fused into a reduction over middle axes, the result is wrong even
      for a constant input. Other layouts, and f32, are right.
  - spec: extents
    target: vulkan:pascal
    iree: 3.14
    stage: compile
    message: unresolved source materialization from \('memref
    reason: With subgroup operations, a reduction over a dynamic extent leaves a view unlowered.
  - spec: extents
    target: cpu
    iree: '3.14'
    via: onnx
    where: N == 2
    stage: compare
    wrong:
      instance, group with given, offset, tiny: 85% to 100%, not finite
    reason: IREE's ONNX front end gives NaN for an InstanceNormalization with dynamic extents.
  - spec: extents
    target: cpu
    iree: '3.14'
    via: onnx
    where: N == 3
    stage: compare
    wrong:
      group: 62% to 100%, off by up to 60 or not finite
      group with offset: 62% to 100%, not finite
      group with tiny: 62% to 100%, off by up to 40 or not finite
    reason: IREE's ONNX front end gives NaN for an InstanceNormalization with dynamic extents.
