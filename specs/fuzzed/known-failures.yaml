failures:
  - spec: i64_add
    target: vulkan
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.insert_strided_slice'
    reason: The SPIR-V backend has no lowering for the pieces that it cuts an i64 vector into.
  - spec: u64_add_broadcast
    target: vulkan
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.broadcast'
    reason: The SPIR-V backend has no lowering for this broadcast of a 64-bit scalar to a vector.
  - spec: bf16_hardmax
    target: vulkan
    iree: 3.14
    stage: compile
    message: spirv.Bitcast
    reason: A bool converted to bf16 becomes a spirv.Bitcast between types of different widths.
  - spec: batch_matmul_widened
    target: vulkan
    device: llvmpipe
    iree: 3.14
    fusion: [auto, merged]
    stage: compare
    reason: >-
      The widened operand goes through workgroup memory with no barrier between its stores and
      its loads, so the result depends on the order in which the device runs the invocations.
  - spec: scatter_dynamic_indices
    iree: 3.14
    stage: compile
    message: mismatch in shape of indices and update value
    reason: >-
      IREE folds the updates' tensor.cast into the scatter, and its verifier then refuses a static
      extent beside a dynamic one.
