failures:
  - spec: nested
    target: vulkan
    iree: 3.14
    stage: compare
    wrong:
      last, rows with ties: up to 100%
    intermittent: true
    reason: >-
      IREE's Vulkan driver replays a cached command buffer of copies with the buffers of an earlier
      call, so only the first call is sure to be right. iree-run-module shows it with a function
      that calls this one twice, and is right with --vulkan_cached_bda_replay_instances=0.
