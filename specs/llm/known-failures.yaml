failures:
  - spec: [prefill, decode]
    target: vulkan
    iree: 3.14
    where: lowering == native
    stage: compile
    message: "'iree_linalg_ext.online_attention' op result #0 must be"
    reason: &no_spirv IREE has no SPIR-V pipeline for its attention op.
  - spec: native_masks
    target: vulkan
    iree: 3.14
    stage: compile
    message: "'iree_linalg_ext.online_attention' op result #0 must be"
    reason: *no_spirv
  - spec: [prefill, decode]
    target: vulkan
    iree: 3.14
    where: T == bf16 and lowering == default
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V back end cannot cast a vector of bf16.
  - spec: prefill
    target: cpu
    iree: '3.14'
    where: kind == capped and lowering == native
    stage: compare
    wrong:
      y: 82% to 100%, off by 0.09 to 10
      y with wide: 81% to 100%, off by 0.1 to 20
    reason: IREE ignores use_exp2 = false, so the soft cap is applied to the scores times log2(e).
