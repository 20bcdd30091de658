failures:
  - spec: [prefill, decode, paged_decode, decoder_layer]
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
  - spec: attention_lse
    target: vulkan
    iree: 3.14
    where: lowering == native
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
  - spec: next_token_loss
    target: vulkan
    iree: 3.14
    where: T == bf16
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V back end cannot cast a vector of bf16.
  - &exp2_cap
    spec: prefill
    target: [cpu, cuda]
    iree: '3.14'
    where: kind == capped and lowering == native and T != bf16
    stage: compare
    wrong:
      y: 82% to 100%, off by 0.09 to 10
      y with wide: 81% to 100%, off by 0.1 to 20
    reason: IREE ignores use_exp2 = false, so the soft cap is applied to the scores times log2(e).
  - <<: *exp2_cap
    where: kind == capped and lowering == native and T == bf16
    wrong:
      y: 67% to 100%, off by 0.06 to 40
      y with wide: 48% to 80%, off by 0.03 to 40
  - spec: four_bit
    target: [cpu, vulkan]
    iree: 3.14
    where: Q == f4e2m1fn
    stage: compare
    wrong:
      narrowed: up to 11%, off by up to 5
    intermittent: true  # a small tensor may hold no such value
    reason: &f4_to_zero IREE rounds 0.75 up to 1 to 0; see iree_faults/f4_below_smallest_normal.yaml.
  - spec: quantize_blocks
    target: cpu
    iree: 3.14
    where: Q == f4e2m1fn
    stage: compare
    wrong:
      y: 2.8% to 11%, off by 0.05 to 5
    reason: *f4_to_zero
  - spec: four_bit
    target: vulkan
    iree: 3.14
    where: Q == f8e8m0fnu
    stage: compare
    wrong:
      widened: 85% to 100%, off by 0.1 to 10 or not finite
      narrowed: 67% to 100%, off by 0.08 to 9
    reason: The conversions of f8e8m0fnu are wrong; see iree_faults/e8m0_widening.yaml.
  - &spirv_scaling
    spec: examples_quantized
    target: vulkan
    iree: 3.14
    stage: compile
    message: "'arith.scaling_extf' op operand #. must be floating-point-like"
    reason: The SPIR-V back end turns 8-bit floats into i8 before it expands arith.scaling_extf.
  - <<: *spirv_scaling
    spec: mx_matmul
    where: S == f8e8m0fnu
  - spec: mx_matmul
    target: vulkan
    iree: 3.14
    where: format == nvfp4
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V back end cannot cast a vector of bytes to f4e2m1fn.
  - spec: quantize_blocks
    target: vulkan
    iree: 3.14
    stage: compile
    message: failed to emulate bit width
    reason: The SPIR-V back end cannot store this dispatch's vector of 4-bit elements.
  - spec: int4_matmul
    target: vulkan
    iree: 3.14
    where: M > 1 and grouped
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V back end cannot cast a single byte to two i4.
  - spec: experts
    target: vulkan
    device: llvmpipe
    iree: '3.14'
    where: size == small and lowering == native
    stage: compare
    wrong:
      y: 77% to 100%, off by 0.3 to 1e38 or not finite
    reason: The product that IREE's gather is fused into is wrong in its first eight columns, by any amount.
  - spec: int4_matmul
    target: vulkan:pascal
    iree: 3.14
    where: M == 1 and grouped
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V back end cannot cast a single byte to two i4.
  - spec: four_bit
    target: vulkan:pascal
    iree: 3.14
    where: bits(Q) == 4 and N == 32
    stage: compile
    message: failed to legalize operation 'memref.atomic_rmw'
    reason: A thread stores half a byte with an atomic, which the SPIR-V back end cannot make of i8.
  - spec: four_bit
    target: cuda
    iree: 3.14
    where: bits(Q) == 4 and N == 32
    stage: compile
    message: failed to legalize operation 'vector.store'
    reason: A thread stores half a byte, which the CUDA back end cannot express.
  - &cuda_narrow_floats
    spec: [examples_quantized, mx_matmul]
    target: cuda
    iree: 3.14
    stage: compile
    message: failed to translate the MLIR LLVM dialect
    reason: The CUDA back end cannot convert floats under 16 bits; see iree_faults/e8m0_widening.yaml.
  - <<: *cuda_narrow_floats
    spec: [four_bit, quantize_blocks]
    where: floating(Q) and not (spec == 'four_bit.yaml' and Q == f4e2m1fn and N == 32)
  - <<: *cuda_narrow_floats
    spec: packing
    where: U == f4e2m1fn
  - spec: mx_matmul
    target: rocm:gfx942
    iree: 3.14
    where: format == mxfp8
    stage: compile
    message: failed to translate the MLIR LLVM dialect
    reason: gfx942 lacks f8e4m3fn, and IREE does not emulate it inside arith.scaling_extf.
  - spec: native_masks
    target: cpu
    iree: '3.14'
    via: torch
    where: masking in [blind, additive]
    stage: compile
    message: "'tensor\\.collapse_shape' op expected the expanded type, 'tensor"
    reason: IREE's PyTorch front end writes an invalid collapse_shape for an attention's mask of rank 2.
  - spec: prefill
    target: cpu
    iree: '3.14'
    via: torch
    where: T == bf16
    stage: compile
    message: "'tensor\\.collapse_shape' op expected the expanded type, 'tensor"
    reason: IREE's PyTorch front end writes an invalid collapse_shape for an attention's mask of rank 2.
  - spec: attention_lse
    target: onnxruntime
    release: '1.32'
    where: T == f16 and variant == window
    data: [negative, penalty_2]
    stage: compare
    wrong:
      lse: 85% to 100%, not finite
    reason: ReduceLogSumExp gives -inf for a row that starts with -inf, if the rest is far below 0.
  - spec: attention_lse
    target: onnxruntime
    release: '1.32'
    where: T == f32 and variant == window
    data: [negative, penalty_2]
    stage: compare
    wrong:
      lse with negative: 85% to 100%, not finite
      lse with penalty_2: 3.5% to 49%, not finite
    reason: ReduceLogSumExp gives -inf for a row that starts with -inf, if the rest is far below 0.
  - spec: attention_lse
    target: cpu
    iree: '3.14'
    via: onnx
    where: variant == causal or T == f32
    data: [penalty, penalty_2]
    stage: compare
    wrong:
      lse: 82% to 100%, not finite
    reason: IREE's ONNX front end does not take the maximum out of a ReduceLogSumExp, which then overflows.
  - spec: attention_lse
    target: cpu
    iree: '3.14'
    via: onnx
    where: T == f16 and variant == window
    data: penalty_2
    stage: compare
    wrong:
      lse: 85% to 100%, not finite
    reason: IREE's ONNX front end does not take the maximum out of a ReduceLogSumExp, which then overflows.
  - spec: next_token_loss
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'next_token_loss[f32-small-L16-E16-V50]'
    data: low
    stage: compare
    wrong:
      dx: 2% to 23%, off by 0.3 to 40
      dw: 3.1% to 13%, off by 0.1 to 10
    reason: IREE's ONNX front end does not take the maximum out of a ReduceLogSumExp, which then overflows.
  - spec: shuffled_pages
    target: cpu
    iree: '3.14'
    via: onnx
    data: [penalty, penalty_2]
    stage: compare
    wrong:
      lse: 46% to 100%, not finite
    reason: IREE's ONNX front end does not take the maximum out of a ReduceLogSumExp, which then overflows.
  - spec: attention_lse
    target: cpu
    iree: '3.14'
    via: torch
    where: variant == window
    stage: compile
    message: "'tensor\\.collapse_shape' op expected the expanded type, 'tensor"
    reason: IREE's PyTorch front end writes an invalid collapse_shape for an attention's mask of rank 2.
  - spec: nbits_matmul
    target: vulkan
    device: llvmpipe
    iree: '3.14'
    where: size == ragged and Q == u8
    stage: compare
    wrong:
      y with given, extremes: 50% to 70%
    reason: >-
      The dequantized weights go through workgroup memory with no barrier between their stores and
      their loads.
