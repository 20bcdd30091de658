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
