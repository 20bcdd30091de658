# Faults that reach across families. Each folder's own are in its known-failures.yaml.
failures:
  - &cuda_fp8
    spec: [conv_bn_fp8, conv/fp8.yaml, elementwise/fp8.yaml, examples_fp8, convert_to_fp8,
      fp8_narrow_accumulator, transposed_fp8]
    target: cuda
    iree: 3.14
    stage: compile
    message: failed to translate the MLIR LLVM dialect
    reason: IREE's CUDA backend cannot convert to or from fp8; see iree_faults/fp8_widening.yaml.
  - <<: *cuda_fp8
    spec: [norms/batch_norm.yaml, products/matmul.yaml, reductions/top_k.yaml, narrow_matmul,
      dynamic_generic_conv]
    where: floating(T) and bits(T) == 8
  - <<: *cuda_fp8
    spec: elementwise/quantize.yaml
    where: floating(Q)
  - spec: norms/batch_norm.yaml
    iree: 3.14
    where: floating(T) and bits(T) == 8
    stage: compare
    message: 'each is zero\n.*\n(.* -?0 +-?0\.01[45]\d* .*\n?)+$'
    intermittent: true
    wrong:
      y: up to 4%, off by up to 0.5
    reason: >-
      With some seeds a result lies just under fp8's smallest normal, which IREE rounds to 0; see
      iree_faults/fp8_below_smallest_normal.yaml.
  - spec: first/shrink.yaml
    target: vulkan
    iree: 3.14
    fusion: split
    where: T == bf16
    stage: compile
    message: "'spirv.Bitcast' op mismatch"
    reason: A bool cannot be converted to bf16 on its own; see iree_faults/integer_to_bf16.yaml.
  - &negated_sum
    spec: sum_of_negation
    target: [cuda, rocm, vulkan:pascal]
    iree: 3.14
    fusion: [auto, merged]
    stage: compile
    message: neutral element for reduction|identity value for the reduction
    reason: IREE folds a negation into the sum that follows it, and then cannot split that subtraction.
  - <<: *negated_sum
    spec: gradients/layers.yaml
    where: layer == normalised
  - spec: [stacked_product, families]
    target: rocm
    iree: 3.14
    stage: compile
    message: SIGSEGV
    reason: iree-compile crashes as it serializes the kernel; see iree_faults/stacked_product.yaml.
