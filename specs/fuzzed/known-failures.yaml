failures:
  - spec: i64_add
    target: vulkan:default
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.insert_strided_slice'
    reason: The SPIR-V backend has no lowering for the pieces that it cuts an i64 vector into.
  - spec: u64_add_broadcast
    target: vulkan:default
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
    wrong:
      y, z with given, whole: up to 50%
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
  - spec: sum_of_outer_sum
    target: vulkan:pascal
    iree: 3.14
    fusion: [auto, merged]
    stage: compile
    message: vector.transfer_read' op with rank
    reason: The subgroup reduction leaves a two-dimensional read that SPIR-V cannot express.
  - spec: dynamic_weight_gradient
    target: [cuda, rocm]
    iree: 3.14
    stage: compile
    message: failed to pack reduction dimensions
    reason: The partial-reduction pipeline is chosen for a convolution that it cannot tile.
  - spec: gather_from_strided_slice
    target: [cuda, rocm]
    iree: 3.14
    fusion: [auto, merged]
    stage: compile
    message: failed to translate the MLIR LLVM dialect
    reason: A vector.gather from a one-dimensional memref with a stride has no lowering.
  - &wrong_offsets
    spec: reversed_slice_on_cuda
    target: cuda
    iree: 3.14
    fusion: [auto, merged]
    where: extent == "static"
    stage: compare
    wrong:
      y: 75%, off by 1 to 10
    reason: A slice that fuses with the flip that reads it is read at the wrong offsets.
  - <<: *wrong_offsets
    fusion: [auto, merged, split]  # one node slices and flips, so no barrier parts them
    where: extent == "dynamic"
    wrong:
      y: 50%, off by up to 1e4
  - <<: *wrong_offsets
    spec: normalised_reversed_slice
    where: true
    wrong:
      y with given, offset, tiny: 75%, off by 0.1 to 400
  - spec: padded_negation
    target: vulkan
    device: NVIDIA
    iree: 3.14
    fusion: [auto, merged]
    stage: compare
    wrong:
      y: 18% to 48%, off by 1
    reason: Bools that a kernel computes straight into a padded tensor land in the wrong places.
  - spec: large_bf16_scatter
    target: [cpu, vulkan, cuda, rocm]
    iree: 3.14
    stage: compile
    message: bytes of shared memory|stack allocation limit|fusion \+ hoisting patterns
    reason: The widening around a scatter is fused with it, and then fits no backend's fast memory.
  - spec: narrow_matmul
    target: vulkan
    iree: 3.14
    where: T == bf16
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: Loads are widened to vectors of f32, and the cast back to bf16 has no lowering.
  - spec: narrow_matmul
    target: vulkan:default
    iree: 3.14
    where: T == f8e4m3fn
    stage: compile
    message: vector.bitcast' op source/result bitwidth
    reason: The default target widens bytes to i32, and leaves a cast between vectors of unequal size.
  - spec: softmax_of_first_axis
    target: vulkan:default
    iree: 3.14
    stage: compare
    wrong:
      y with given, wide, negative: up to 34%
    intermittent: true
    reason: The kernel stores to workgroup memory and loads from it with no barrier between.
  - spec: top_k_indices_only
    target: vulkan:default
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.extract'
    reason: The default target emulates i64 in pairs of i32, and fails to for these indices.
  - spec: sum_of_outer_sum
    target: cuda
    iree: 3.14
    fusion: [auto, merged]
    stage: compare
    wrong:
      y with given, whole: up to 100%, off by up to 1e4  # its one element
    reason: With the broadcast addition fused into it, the sum comes out wrong.
  - spec: top_k_indices_only
    target: cuda
    iree: 3.14
    stage: compare
    wrong:
      at with any: up to 60%
    intermittent: true
    reason: IREE's top_k races with the fill of its outputs; see reductions/known-failures.yaml.
  - spec: emulated_integers
    target: vulkan:default
    iree: 3.14
    where: subject != bytes_quotient
    stage: compile
    message: failed to legalize|result type matches element type of 'memref'
    reason: The default target emulates i64 in pairs of i32, and has no such form of these ops.
  - spec: emulated_integers
    target: vulkan
    iree: 3.14
    where: subject == bytes_quotient
    stage: compile
    message: bitwidth emulation is not implemented yet on unsigned op
    reason: Bytes are emulated in i32, which SPIR-V's lowering cannot do for an unsigned division.
  - spec: grouped_gradient
    target: vulkan:default
    iree: 3.14
    stage: compare
    message: each is zero
    wrong:
      dx with given, whole: up to 25%, off by up to 1
    reason: The second group's gradient comes out as zeros, under stock iree-run-module too.
  - spec: depthwise_conv1d
    target: vulkan:default
    iree: 3.14
    stage: compare
    message: each is zero
    wrong:
      y with given, whole: up to 25%, off by up to 1
    reason: Part of the last channel keeps the accumulator's first value, under stock iree-run-module too.
  - spec: padded_im2col
    target: vulkan:default
    iree: 3.14
    stage: compare
    wrong:
      y with given, whole: 10% to 13%, off by 10 to 1000
    reason: The matmul never reads the invocation's id, so all 64 add their product to one accumulator.
  - spec: padded_im2col
    target: rocm
    iree: 3.14
    stage: compile
    message: write affecting operations on shared resources
    reason: A fill is left outside the loop that is distributed over threads.
  - spec: dynamic_generic_conv
    target: cpu
    iree: 3.14
    stage: compile
    message: write affecting operations on global resources|unbounded stack allocations
    reason: With a dynamic extent, the bias's copy is left undistributed or is put on the stack.
  - spec: dynamic_workgroup_memory
    target: vulkan:default
    iree: 3.14
    stage: compile
    message: uses \d{15,} bytes of shared memory
    reason: A temporary with a dynamic extent is put in workgroup memory, at its largest possible size.
  - spec: fp8_narrow_accumulator
    target: [cpu, vulkan]
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'arith.extf'|spirv.FConvert
    reason: The emulation of fp8 widens it to f32 only.
  - &no_barrier
    spec: missing_barriers
    target: vulkan:default
    iree: 3.14
    where: subject in [hard, normalised]
    stage: compare
    wrong: {y: up to 12%}
    intermittent: true
    reason: The kernel stores to workgroup memory and loads from it with no barrier between.
  - {<<: *no_barrier, where: subject == transposed, wrong: {y: up to 38%}}
  - {<<: *no_barrier, where: subject == shifted, wrong: {y: up to 50%}}
  - {<<: *no_barrier, where: subject == repeated, wrong: {y: up to 82%}}
  - {<<: *no_barrier, where: subject == pooled, wrong: {y: up to 67%}}
  - spec: concat_of_computed_bools
    iree: 3.14
    fusion: [auto, merged]
    stage: compile
    message: SIGSEGV
    reason: A rewrite pattern crashes in replaceOp, under stock iree-compile too.
  - spec: ragged_zero_points
    target: [cpu, vulkan, cuda, rocm]
    iree: 3.14
    where: len(dims) == 2
    stage: compile
    message: does not have integral number of total bytes|unable to pack to bytes
    reason: IREE cannot store an odd number of 4-bit elements.
  - spec: ragged_zero_points
    target: [cpu, vulkan:pascal]
    iree: 3.14
    where: len(dims) == 3
    stage: compile
    message: failed to legalize operation '(vector.maskedstore|memref.atomic_rmw)'
    reason: The back end cannot store a part of a byte.
  - spec: odd_4_bit_count
    target: [cpu, vulkan, cuda, rocm]
    iree: 3.14
    stage: compile
    message: does not have integral number of total bytes|unable to pack to bytes
    reason: IREE cannot store an odd number of 4-bit elements.
  - spec: tail_of_4_bit_vector
    target: cpu
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.maskedload'
    reason: The back end cannot load a part of a vector of 4-bit elements.
  - spec: dynamic_argsort
    target: [cpu, vulkan, rocm]
    iree: 3.14
    stage: compile
    message: (Got|uses|stack frame size \() ?\d{17}
    reason: The sort's copy of the keys is put on the stack, at its largest possible size.
  - spec: returned_first_state
    target: [cpu, vulkan, cuda, rocm]
    iree: 3.14
    fusion: [auto, merged]
    stage: compile
    message: "circular dependency: input operation uses partition output"
    reason: With output arguments, IREE's scheduler makes a partition that waits for itself.
  - spec: narrow_native_attention
    target: [cuda, rocm]
    iree: 3.14
    stage: compile
    message: killed by SIGSEGV
    reason: iree-compile crashes in setVectorDistributionConfig, on an attention whose unit axes it has dropped.
  - spec: narrow_native_attention
    target: vulkan
    iree: 3.14
    stage: compile
    message: "'iree_linalg_ext.online_attention' op result #0 must be"
    reason: IREE has no SPIR-V pipeline for its attention op.
  - spec: native_gather_of_column
    target: vulkan
    iree: 3.14
    stage: compile
    message: failed to get lowering configuration
    reason: The SPIR-V back end chooses no tiles for this gather op.
  - spec: window_of_one_query
    target: vulkan:pascal
    iree: 3.14
    stage: compile
    message: "'memref.alloc'.*memref<64xindex"
    reason: The keys' positions are put in workgroup memory as `index`, which SPIR-V cannot allocate.
  - spec: regrouped_constant
    target: vulkan
    device: llvmpipe
    iree: 3.14
    fusion: [auto, merged]
    stage: compare
    message: each is zero
    wrong:
      y: 100%, off by 1
    reason: IREE does not mark its additions NoContraction, and this driver regroups them.
  - spec: batched_argsort
    target: vulkan:default
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'vector.extract'
    reason: The SPIR-V back end has no lowering for a piece that it cuts an i64 vector into.
  - spec: grouped_gradient
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: "'tensor\\.collapse_shape' op expected reassociation map #\\d+ to have size equal to the expanded rank"
    reason: IREE's ONNX front end writes an invalid collapse_shape for a grouped ConvTranspose.
  - spec: emulated_integers
    target: cpu
    iree: '3.14'
    via: onnx
    where: subject == bytes_quotient
    stage: compare
    wrong:
      y: 33% to 95%, off by 0.9 to 100
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: dynamic_workgroup_memory
    target: cpu
    iree: '3.14'
    via: onnx
    where: subject == normalised
    stage: compare
    wrong:
      y: 32% to 100%, not finite
      y with tiny: 32% to 100%, off by up to 600
    reason: IREE's ONNX front end gives NaN for an InstanceNormalization with dynamic extents.
  - spec: dynamic_workgroup_memory
    target: cpu
    iree: '3.14'
    via: torch
    where: subject == normalised
    data: tiny
    stage: compare
    wrong:
      y: 32% to 100%, off by up to 90
    reason: IREE's PyTorch front end adds and multiplies in 16 bits at every step.
  - spec: emulated_integers
    target: cpu
    iree: '3.14'
    via: torch
    where: subject == bytes_quotient
    stage: compare
    wrong:
      y: 33% to 95%, off by 0.9 to 100
    reason: IREE's PyTorch front end reads unsigned integers as signed.
  - spec: emulated_integers
    target: cpu
    iree: '3.14'
    via: torch
    where: subject in [quotient, floored]
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: IREE's PyTorch front end gives 0 for this quotient of i64 at rank 0.
  - spec: fp8_narrow_accumulator
    target: cpu
    iree: '3.14'
    via: torch
    stage: compile
    message: failed to legalize operation 'arith\.truncf' that was explicitly marked illegal
    reason: IREE cannot convert f16 to fp8.
  - spec: missing_barriers
    target: cpu
    iree: '3.14'
    via: torch
    where: subject == normalised
    stage: compile
    message: killed by SIGABRT
    reason: IREE's PyTorch front end aborts on this instance norm.
  - spec: dynamic_workgroup_memory
    target: onnxruntime
    release: '1.32'
    where: subject == normalised
    data: offset
    stage: compare
    wrong:
      y: up to 100%, off by up to 90
    reason: GroupNormalization takes the variance as a difference of two means, which cancel.
  - spec: window_of_one_query
    target: cpu
    iree: '3.14'
    via: torch
    stage: compile
    message: "'tensor\\.collapse_shape' op expected the expanded type, 'tensor"
    reason: IREE's PyTorch front end writes an invalid collapse_shape for an attention's mask of rank 2.
  - spec: scatter_dynamic_indices
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    message: wrote to its input x,
    reason: IREE scatters into the argument itself, which is the `outs` of the op that its front end writes.
  - spec: scatter_dynamic_indices
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    message: wrote to its input x,
    reason: IREE scatters into the argument itself, which is the `outs` of the op that its front end writes.
