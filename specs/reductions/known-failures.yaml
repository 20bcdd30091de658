failures:
  - spec: very_long
    target: vulkan
    device: llvmpipe
    stage: compare
    reason: The loop stops after 65,535 turns, so a linalg.reduce of 65,537 ones gives 65,535.
  - spec: [softmax, near_ties]
    target: vulkan
    iree: 3.14
    where: op == hardmax and T == bf16
    stage: compile
    message: "'spirv.Bitcast' op mismatch in result type bitwidth"
    reason: A comparison whose result is converted to bf16 becomes an invalid bitcast.
