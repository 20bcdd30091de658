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
  - spec: max_pool
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'max_pool[u8]'
    stage: compare
    wrong:
      y: 43%, off by 1
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: ./pooling/extents.yaml
    target: cpu
    iree: '3.14'
    via: onnx
    where: H == 8
    stage: compare
    wrong:
      mean: 85% to 100%, off by 0.2 to 30
      mean with whole: 81% to 100%, off by 0.2 to 30
      mean with negative: 85% to 100%, off by 0.002 to 0.3
    reason: IREE's ONNX front end gives wrong means for an AveragePool with dynamic extents.
  - spec: windows
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'windows[max_pool-f16-NCDHW-image3x7x5-window2x3x1-stride2-same_lower-dilation1-ceil_mode_false]'
    stage: compile
    message: failed to legalize operation 'arith\.truncf' that was explicitly marked illegal
    reason: IREE's ONNX front end starts a 3-D MaxPool of f16 from an f64, which does not compile.
  - spec: ./pooling/examples.yaml
    target: [torch, inductor]
    release: '2.13'
    stage: compare
    wrong:
      l2: 33%, off by 0.41
    reason: lp_pool scales the sum of a window that hangs over the end as if the window were whole.
  - spec: ./control/examples.yaml
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      afters: 100%, off by 0.091
    reason: IREE's ONNX front end ignores the directions of a Scan.
  - spec: recurrent
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'recurrent[lstm-gates4-forward-D1-f32]'
    stage: compare
    wrong:
      y: 6.3% to 47%, off by 0.4 to 50
      last: 18% to 100%, off by 0.08 to 9
      y with wide: 6.3% to 47%, off by 0.8 to 90
      last with wide: 18% to 100%, off by 0.05 to 6
      y with whole_all: 6.3% to 47%, off by 0.6 to 70
      last with whole_all: 18% to 100%, off by 0.1 to 20
      y with large: 3.3% to 42%, off by 1e10 to 2e12
      last with large: 18% to 100%, off by 1e11 to 2e13
    reason: IREE's ONNX front end ignores an LSTM's sequence_lens.
  - spec: scan
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'scan[f32-steps5-known_false-backwards_true]'
    stage: compare
    message: an output should be f32\[dynamic\(\d+\), \d+\], and is \d+ bytes in the shape \[\d+, \d+\]
    reason: IREE's ONNX front end keeps only the last output of a Scan over a dynamic extent.
  - spec: avg_pool
    target: cpu
    iree: '3.14'
    via: onnx
    where: count_include_pad == true and ceil_mode == true
    stage: compare
    wrong:
      y with given, whole: up to 71%, off by up to 20
    reason: IREE's ONNX front end counts what an AveragePool with ceil_mode hangs over the end.
  - spec: ./pooling/examples.yaml
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      overhanging: 50%, off by 0.25
      l2: 33%, off by 0.41
    reason: IREE's ONNX front end counts what an AveragePool or an LpPool with ceil_mode hangs over the end.
  - spec: windows
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'windows[avg_pool-f16-NCHW-image9x8-window3x2-stride2x3-padding1x0_0x1-dilation1-ceil_mode_true]'
    data: whole_all
    stage: compare
    wrong:
      y: up to 46%, off by 6e-5 to 0.007
    reason: IREE's ONNX front end rounds more than once in a padded f16 AveragePool, so that 5 / 4 is not exact.
  - spec: windows
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'windows[max_pool-f32-NCHW-image9x8-window3x2-stride2x3-padding1x0_0x1-dilation1-ceil_mode_true]'
    stage: compile
    message: failed to legalize operation 'arith\.truncf' that was explicitly marked illegal
    reason: IREE's ONNX front end starts this MaxPool from an f64, which does not compile.
  - spec: ./pooling/examples.yaml
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      l2: 33%, off by 0.41
    reason: PyTorch's lp_pool scales the sum of a window that hangs over the end as if the window were whole.
  - spec: ./pooling/extents.yaml
    target: cpu
    iree: '3.14'
    via: torch
    where: H == 3
    stage: compare
    wrong:
      norm: 80% to 100%, off by 0.06 to 7
      norm with whole: 80% to 100%, off by 0.04 to 5
      norm with negative: 80% to 100%, off by 0.02 to 3
    reason: IREE's PyTorch front end gives wrong values for an lp_pool with dynamic extents. Eager PyTorch is right.
  - spec: max_pool
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'max_pool[u8]'
    stage: compare
    wrong:
      y: 43%, off by 1
    reason: IREE's PyTorch front end reads unsigned integers as signed.
  - spec: [bias_mean, broadcast_sum]
    target: cpu
    iree: '3.14'
    via: onnx
    where: T in [f16, bf16]
    stage: compare
    message: inconclusive
    reason: IREE's ONNX front end adds in 16 bits at every step, which leaves these sums nothing to judge.
  - spec: constant_data
    target: cpu
    iree: '3.14'
    via: onnx
    where: T == f16
    stage: compare
    message: inconclusive
    reason: IREE's ONNX front end adds in 16 bits at every step, which leaves these sums nothing to judge.
  - spec: [bias_mean, broadcast_sum]
    target: cpu
    iree: '3.14'
    via: torch
    where: T in [f16, bf16]
    stage: compare
    message: inconclusive
    reason: IREE's PyTorch front end adds in 16 bits at every step, which leaves these sums nothing to judge.
  - spec: constant_data
    target: cpu
    iree: '3.14'
    via: torch
    where: T == f16
    stage: compare
    message: inconclusive
    reason: IREE's PyTorch front end adds in 16 bits at every step, which leaves these sums nothing to judge.
