failures:
  - spec: layers
    target: vulkan:default
    iree: 3.14
    where: layer == averaged and T == f32
    stage: compare
    wrong:
      dx with given, whole: up to 40%, off by up to 200
    intermittent: true
    reason: A convolution stores to workgroup memory and loads from it with no barrier between.
  - spec: through_time
    target: vulkan
    iree: 3.14
    stage: compare
    wrong:
      dh, dx, dw with whole, wide: up to 100%
    intermittent: true
    reason: A later call copies to an earlier call's buffers; see ../control/known-failures.yaml.
