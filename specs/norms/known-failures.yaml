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
