failures:
  - &loop_cap
    spec: long_sum
    target: vulkan
    device: llvmpipe
    where: seed == 0
    stage: compare
    wrong:
      y: 100%, off by 3.3
      y with whole: 100%, off by 150
    reason: The loop stops after 65,535 turns; see reductions/very_long.yaml.
  # With other data, the terms that are left out can add up to anything.
  - <<: *loop_cap
    where: seed != 0
    wrong:
      y with given, whole: up to 100%, off by up to 1e6
  - spec: flat_attention
    target: vulkan
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V backend cannot cast vectors of f32 to bf16; see fuzzed/narrow_matmul.yaml.
