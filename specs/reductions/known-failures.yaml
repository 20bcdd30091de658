failures:
  - spec: very_long
    target: vulkan
    device: llvmpipe
    stage: compare
    wrong:
      y: 100%, off by 0.064
    reason: The loop stops after 65,535 turns, so a linalg.reduce of 65,537 ones gives 65,535.
  - spec: [softmax, near_ties]
    target: vulkan
    iree: 3.14
    where: op == hardmax and T == bf16
    stage: compile
    message: "'spirv.Bitcast' op mismatch in result type bitwidth"
    reason: A comparison whose result is converted to bf16 becomes an invalid bitcast.
  - spec: [floats, softmax]
    target: vulkan
    iree: 3.14
    where: T == f64 and op in [reduce_log_sum, reduce_log_sum_exp, softmax, log_softmax]
    stage: compile
    message: "'spirv.GL.(Exp|Log)' op operand #0 must be 16/32-bit float"
    reason: SPIR-V has no exp or log of f64, and IREE does not expand them.
  - spec: integers
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: (bits(T) == 64 and op == reduce_mean) or (T == i64 and op == reduce_l1)
    stage: compile
    message: failed to legalize
    reason: The default Vulkan target emulates i64 in pairs of i32, with no division and no abs.
  - spec: top_k
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: T == i64 and k > 1
    stage: compile
    message: failed to legalize unresolved target materialization from \('i64'\)
    reason: The default Vulkan target emulates i64 in pairs of i32, and fails to do so for top_k.
  - spec: edges
    target: vulkan
    device: NVIDIA
    iree: 3.14
    where: op == reduce_log_sum_exp and T == f32
    stage: compare
    message: '\s+nan\s+exact'
    wrong:
      y: 5.4%, not finite
    reason: IREE does not ask Vulkan to preserve NaN, and on this driver its exp drops one.
  - &race
    spec: top_k
    target: cuda
    iree: 3.14
    where: dims == [5, 67]
    stage: compare
    wrong:
      best, best_at with any: up to 60%
    intermittent: true
    reason: >-
      IREE's top_k races with the fill of its outputs, so some rows start from what the buffer held
      before the call. Which rows, if any, changes from run to run.
  # In these, the race can take every row.
  - <<: *race
    where: dims != [5, 67]
    wrong:
      best, best_at with any: up to 100%
  - <<: *race
    spec: examples_top_k
    where: true
    wrong:
      high, high_at: up to 100%
  - spec: ./native.yaml
    target: cuda
    iree: 3.14
    where: op == best_at and T == f32 and axis == 1
    stage: compare
    wrong:
      y with negative: 20%, off by 1e8
    intermittent: true
    reason: >-
      The same race of top_k with the fill of its outputs. Where the fill loses and all of the first
      row's values are negative, its indices are never written.
  - spec: cumprod
    target: cuda
    iree: 3.14
    where: exclusive
    stage: compare
    wrong:
      y with any: up to 100%
    intermittent: true
    reason: >-
      An exclusive scan keeps its first value in workgroup memory. One warp stores it, and two load it
      with no barrier between.
  - spec: floats
    target: cpu
    iree: '3.14'
    via: onnx
    where: op == reduce_prod and T in [f16, bf16]
    stage: compare
    wrong:
      y: up to 100%, off by up to 30
    reason: IREE's ONNX front end adds and multiplies in 16 bits at every step.
  - spec: sort
    target: cpu
    iree: '3.14'
    via: onnx
    where: T == u8
    stage: compare
    wrong:
      y: 83% to 100%, off by 0.01 to 20
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: top_k
    target: cpu
    iree: '3.14'
    via: onnx
    where: T == u8
    stage: compare
    wrong:
      best: 85% to 100%, off by 0.01 to 2
      best_at: 85% to 100%, off by 0.2 to 20
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'integers[reduce_mean-u32-dims17x9-axes1x]'
    stage: compare
    wrong:
      y: up to 100%, off by up to 500
    reason: IREE's PyTorch front end reads unsigned integers as signed.
  - spec: edges
    target: cpu
    iree: '3.14'
    via: torch
    where: op in [argmax, argmin]
    stage: compare
    wrong:
      y: 5.4%, off by 1
    reason: IREE's PyTorch front end passes over NaN in argmax and argmin.
  - spec: examples_ranking
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      nan_is_largest, nan_is_smallest: 50%, off by 1
    reason: IREE's PyTorch front end passes over NaN in argmax and argmin.
  - spec: edges
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'edges[reduce_log_sum_exp-f32]'
    stage: compare
    wrong:
      y: 2.7%, not finite
    reason: IREE's ONNX front end does not take the maximum out of a ReduceLogSumExp, which then overflows.
  - spec: empty
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: killed by SIGFPE
    reason: iree-compile divides by zero as it names a dispatch of these reductions of nothing, from the ONNX front end.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'integers[reduce_l1-u32-dims3x19x2-axes0x2]'
    stage: compare
    wrong:
      y: 75% to 100%, off by 0.08 to 9
    reason: IREE's PyTorch front end reads unsigned integers as signed.
  - spec: cross_entropy
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'cross_entropy[f16-mean-smoothing0-is_weighted_true-dims9x65-axis-1-rows9x]'
    stage: compare
    wrong:
      y with given, wide, negative: up to 100%, off by up to 700
      y with extremes: up to 100%, off by up to 3000
    reason: IREE's ONNX front end gives a wrong mean for this weighted SoftmaxCrossEntropyLoss. ONNX Runtime is right.
