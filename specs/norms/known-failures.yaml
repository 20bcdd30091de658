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
  - spec: channels
    target: onnxruntime
    release: '1.32'
    where: op == group_norm and T in [f32, f16]
    data: offset_all
    stage: compare
    wrong:
      y: 40% to 100%, off by 0.006 to 3
    reason: GroupNormalization takes the variance as a difference of two means, which cancel.
  - spec: channels
    target: torch
    release: '2.13'
    where: case == 'channels[group_norm-f16-NDHWC-image3x1x3]'
    data: offset_all
    stage: compare
    wrong:
      y: 48% to 93%, off by 0.02 to 3
    reason: With the channels last, group_norm loses the variance of data that is far from 0. With them first it is right.
  - spec: extents
    target: cpu
    iree: '3.14'
    via: onnx
    where: N == 2
    stage: compare
    wrong:
      instance with given, offset, tiny: 85% to 100%, not finite
    reason: IREE's ONNX front end gives NaN for an InstanceNormalization with dynamic extents.
  - spec: channels
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'channels[group_norm-f16-NDHWC-image3x1x3]'
    data: tiny_all
    stage: compare
    wrong:
      y: 79% to 100%, off by 0.06 to 7
    reason: IREE's PyTorch front end has the variance and epsilon in f64, and IREE rounds an f64 to 0 in place of a subnormal f16.
