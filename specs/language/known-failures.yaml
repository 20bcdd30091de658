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
