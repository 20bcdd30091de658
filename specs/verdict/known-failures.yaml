failures:
  - spec: long_sum
    target: vulkan
    device: llvmpipe
    stage: compare
    reason: The loop stops after 65,535 turns; see reductions/very_long.yaml.
  - spec: flat_attention
    target: vulkan
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V backend cannot cast vectors of f32 to bf16; see fuzzed/narrow_matmul.yaml.
