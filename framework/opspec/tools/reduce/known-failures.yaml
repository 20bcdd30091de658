# The faults of compilers and drivers, for any spec. They explain a failure and never excuse one.
#
# The keys are those of a user's list, with `node` in place of `spec`: a pattern of the tests in
# suspects.py, which a node must fit to show the fault. `telling` marks a fault that is all but sure
# to be the cause if the failure goes away with those nodes. `iree` has only the releases in which
# the fault has been seen.
failures:
  # Wrong results
  - reason: pow of a negative base, or of 0, is NaN
    target: &native [cpu, vulkan, cuda, rocm]
    iree: 3.14
    node: op(pow) and gives_float and reads_at_most(0)
    stage: compare
    telling: true
  - reason: fp8 just under the smallest normal rounds to 0
    target: &all [cpu, vulkan, cuda, rocm, vmvx]
    iree: 3.14
    node: under_smallest_normal
    stage: compare
    telling: true
  - reason: a native scatter into an input is done in the caller's buffer
    target: *native
    iree: 3.14
    node: op(scatter_elements, scatter_nd) and sets(lowering, native)
    stage: compare
    message: wrote to its input
  - reason: f4e2m1fn just under the smallest normal rounds to 0
    target: *all
    iree: 3.14
    node: gives(f4e2m1fn) and op(convert, quantize_linear)
    stage: compare
  - reason: the conversions of f8e8m0fnu are wrong
    target: vulkan
    iree: 3.14
    node: uses(f8e8m0fnu) and op(convert, quantization)
    stage: compare
  - reason: IREE's attention op applies a soft cap to the scores times log2(e)
    target: *native
    iree: 3.14
    node: op(attention) and sets(lowering, native) and sets(softcap)
    stage: compare
    telling: true
  - reason: an output in place may be written before the input's old values are read
    target: *all
    iree: 3.14
    node: reads_old_values
    stage: compare
  - reason: a round trip through bf16 is dropped
    target: *native
    iree: 3.14
    node: rounds_to(bf16) and read_by(elementwise)
    stage: compare
    telling: true
  - reason: some drivers drop a round trip through f16
    target: vulkan
    iree: 3.14
    node: rounds_to(f16) and read_by(elementwise)
    stage: compare
    telling: true
  - reason: a conversion to a 16-bit float is dropped where the next op computes in f32
    target: [onnxruntime, inductor]
    node: (rounds_to(f16) or rounds_to(bf16)) and read_by(uses(f16, bf16))
    stage: compare
    telling: true
  - reason: ONNX Runtime's f64 sigmoid is accurate only in absolute terms
    target: onnxruntime
    node: op(sigmoid, swish, activation) and gives(f64)
    stage: compare
    telling: true
  - reason: ONNX Runtime pads a dilated pool to `same` as if it had no dilation
    target: onnxruntime
    release: '1.32'
    node: op(pooling) and sets(dilation) and (sets(padding, same_upper) or sets(padding, same_lower))
    telling: true
  - reason: ONNX Runtime's QLinearSoftmax gives 254 for 255 times the probability
    target: onnxruntime
    release: '1.32'
    node: op(softmax) and read_by(op(quantize_linear))
    stage: compare
  - reason: without VNNI, pairs of products of u8 and i8 saturate; `reduce_range` avoids it
    target: onnxruntime
    node: op(dequantize_linear) and uses(i8) and read_by(op(conv, matmul, gemm))
    stage: compare
  - reason: lavapipe ends a kernel's loops after 65,535 turns in all
    target: vulkan
    device: llvmpipe
    node: long_loop
    stage: compare
  - reason: f64 expm1 is computed as exp(x) - 1
    target: cpu
    iree: 3.14
    node: op(expm1) and uses(f64)
    stage: compare
  - reason: f8e4m3fn's negative NaN is read as -480
    target: *all
    iree: 3.14
    node: uses(f8e4m3fn) and reads_nan
    stage: compare
  - reason: x != x is folded to false
    target: vmvx
    iree: 3.14
    node: op(logic) and reads_nan
    stage: compare
  - reason: a large angle gives noise
    target: *native
    iree: 3.14
    node: op(sin, cos, tan) and reads_beyond(1e4)
    stage: compare
  - reason: sinh and cosh overflow too early
    target: *native
    iree: 3.14
    node: op(sinh, cosh) and reads_beyond(88)
    stage: compare
  - reason: arcsinh and arccosh overflow or cancel
    target: *native
    iree: 3.14
    node: op(arcsinh, arccosh) and reads_beyond(100)
    stage: compare
  - reason: arccos beyond 1 is a number
    target: vulkan
    device: llvmpipe
    iree: 3.14
    node: op(arccos) and reads_beyond(1)
    stage: compare
  - reason: the lowest integer's remainder has the wrong sign
    target: vulkan
    iree: 3.14
    node: op(fmod, mod) and reads_lowest_integer
    stage: compare
  - reason: a remainder by Inf is NaN
    target: vulkan
    iree: 3.14
    node: op(fmod, mod) and divides_by_inf
    stage: compare
  - reason: a remainder rounds its quotient
    target: vmvx
    iree: 3.14
    node: op(fmod, mod) and gives_float
    stage: compare
  - reason: the emulated i64 is wrong in a shift by 0
    target: vulkan:default
    iree: 3.14
    node: op(left_shift, right_shift) and uses(i64, u64)
    stage: compare
  - reason: the emulated i64 is rounded twice on its way to a float
    target: vulkan:default
    iree: 3.14
    node: op(conversion, arithmetic) and uses(i64, u64) and gives_float
    stage: compare
  - reason: grouped and depthwise convolutions leave out elements
    target: vulkan:default
    iree: 3.14
    node: op(convolution, conv_block) and sets(groups)
    stage: compare
  - reason: every invocation adds im2col's product to the bias
    target: vulkan:default
    iree: 3.14
    node: sets(lowering, im2col) and sets(bias)
    stage: compare
  - reason: many fused reductions read workgroup memory with no barrier
    target: vulkan:default
    iree: 3.14
    node: fused_reduction
    stage: compare
  - reason: a 1x1 convolution of i8 is wrong
    target: vulkan
    iree: 3.14
    node: op(convolution, conv_block) and uses(i8) and one_tap
    stage: compare
  - reason: the driver regroups a sum that has a constant in it
    target: vulkan
    device: llvmpipe
    iree: 3.14
    node: op(add, subtract) and gives_float and read_by(op(add, subtract) and reads_a_number)
    stage: compare
  - reason: exp and tanh drop a NaN
    target: vulkan
    device: NVIDIA
    iree: 3.14
    node: op(activations, functions, reductions) and uses(f32) and reads_nan
    stage: compare
  - reason: a NaN becomes -0 in bf16
    target: vulkan
    device: NVIDIA
    iree: 3.14
    node: uses(bf16) and reads_nan
    stage: compare
  - reason: padded bools are misplaced
    target: vulkan
    device: NVIDIA
    iree: 3.14
    node: op(pad) and uses(bool)
    stage: compare
  - reason: top_k races with the fill of its outputs
    target: cuda
    iree: 3.14
    node: op(top_k)
    stage: compare
  - reason: a 1x1 convolution of 16-bit floats is wrong
    target: cuda
    iree: 3.14
    node: op(convolution, conv_block) and uses(f16, bf16) and one_tap
    stage: compare
  - reason: the sum of a broadcast addition is wrong
    target: cuda
    iree: 3.14
    node: op(add) and read_by(op(reduce_sum))
    stage: compare
  - reason: a reversed slice is read with the wrong strides
    target: cuda
    iree: 3.14
    node: slices and (reverses or read_by(reverses))
    stage: compare
  - reason: a reversed slice is read with the wrong strides (mended in 3.11)
    target: cpu
    iree: '>=3.3,<3.11'
    node: slices and (reverses or read_by(reverses))
    stage: compare
  - reason: rounding to f16 loses a carry (mended in 3.3)
    target: cpu:generic
    iree: '<3.3'
    node: uses(f16)
    stage: compare

  # Compile errors
  - reason: f64 math functions do not compile
    target: cpu
    iree: 3.14
    node: f64_math_but(exp, log, powf)
    stage: compile
    message: undefined symbol|'math\.
    telling: true
  - reason: f64 math functions do not compile
    target: [vulkan, vmvx]
    iree: 3.14
    node: f64_math_but(remf)
    stage: compile
    message: 16/32-bit|'math\.
    telling: true
  - reason: log10 does not link
    target: cpu
    iree: 3.14
    node: op(log10)
    stage: compile
    message: undefined symbol
    telling: true
  - reason: fp8 does not compile
    target: cuda
    iree: 3.14
    node: uses(fp8)
    stage: compile
    message: failed to translate|f8E
    telling: true
  - reason: f16 and bf16 do not compile
    target: vmvx
    iree: 3.14
    node: uses(f16, bf16)
    stage: compile
    message: failed to legalize|f16
    telling: true
  - reason: an integer or bool cannot be converted to bf16
    target: vulkan
    iree: 3.14
    node: uses(bf16)
    stage: compile
    message: spirv.Bitcast
  - reason: vectors cannot be cast to bf16 or fp8
    target: vulkan
    iree: 3.14
    node: uses(bf16, fp8)
    stage: compile
    message: vector.bitcast
  - reason: the emulated i64 lacks many ops
    target: vulkan:default
    iree: 3.14
    node: uses(i64, u64)
    stage: compile
    message: failed to legalize|of 'memref'
  - reason: the emulated u8 has no division
    target: vulkan
    iree: 3.14
    node: uses(u8)
    stage: compile
    message: emulation is not implemented
  - reason: many math functions are missing
    target: vmvx
    iree: 3.14
    stage: compile
    message: legalize operation 'math\.
  - reason: fp8 can be widened to f32 only
    target: [cpu, vulkan]
    iree: 3.14
    node: uses(fp8)
    stage: compile
    message: spirv.FConvert|'arith.extf'
  - reason: a scatter cannot mix static and dynamic extents
    target: *all
    iree: 3.14
    node: op(scatter_elements, scatter_nd)
    stage: compile
    message: mismatch in shape of indices
  - reason: a scatter of 16-bit floats cannot be fused with its widening
    target: *native
    iree: 3.14
    node: op(scatter_elements, scatter_nd) and uses(f16, bf16)
    stage: compile
    message: bytes of shared memory|stack allocation limit|fusion \+ hoisting
  - reason: a gather from a strided slice has no lowering
    target: [cpu, cuda, rocm]
    iree: 3.14
    node: op(getitem)
    stage: compile
    message: unrealized_conversion_cast|failed to translate
  - reason: a convolution cannot leave input unread
    target: *native
    iree: 3.14
    node: op(convolution, conv_block)
    stage: compile
    message: inferred input/output operand|padding must be non-negative
  - reason: a dynamic weight gradient cannot be tiled
    target: [cuda, rocm]
    iree: 3.14
    node: op(convolution, conv_block)
    stage: compile
    message: failed to pack reduction
  - reason: a convolution over blocks of f16 cannot be bufferized
    target: cuda
    iree: 3.14
    node: op(convolution, conv_block)
    stage: compile
    message: failed to bufferize
  - reason: a convolution's bias or fill is left out of the distributed loop
    target: [cpu, rocm]
    iree: 3.14
    node: op(convolution, conv_block)
    stage: compile
    message: write affecting operations|unbounded stack allocations
  - reason: a temporary with a dynamic extent is put in workgroup memory
    target: vulkan:default
    iree: 3.14
    node: dynamic_extent
    stage: compile
    message: uses \d{15,} bytes of shared memory
  - reason: subgroup reductions leave ops that SPIR-V cannot express
    target: vulkan
    iree: 3.14
    stage: compile
    message: transfer_read' op with rank|source materialization from \('memref
  - reason: IREE's attention op has no SPIR-V pipeline
    target: vulkan
    iree: 3.14
    node: op(attention) and sets(lowering, native)
    stage: compile
    message: iree_linalg_ext.online_attention
  - reason: 4-bit data compiles only in whole, aligned vectors
    target: *all
    iree: 3.14
    node: uses(i4, u4, f4e2m1fn)
    stage: compile
    message: emulate bit width|integral number of total bytes|unable to pack to bytes|'vector.bitcast'|x(i4|f4E2M1FN)>|alignedConversion
  - reason: 8-bit floats become i8 before arith.scaling_extf is expanded
    target: vulkan
    iree: 3.14
    node: op(scaled_matmul)
    stage: compile
    message: "'arith.scaling_extf' op operand"
  - reason: a thread cannot store half a byte
    target: [vulkan, cuda]
    iree: 3.14
    node: uses(i4, u4, f4e2m1fn)
    stage: compile
    message: "'memref.atomic_rmw'|'vector.store'"
  - reason: floats under 16 bits cannot be converted
    target: cuda
    iree: 3.14
    node: uses(f4e2m1fn, f8e8m0fnu)
    stage: compile
    message: failed to translate
  - reason: an emulated fp8 cannot be scaled
    target: rocm
    iree: 3.14
    node: op(scaled_matmul)
    stage: compile
    message: failed to translate
  - reason: a sum of negated terms cannot be split
    target: [vulkan, cuda, rocm]
    iree: 3.14
    node: op(negative)
    stage: compile
    message: neutral element for reduction|identity value for the reduction
  - reason: some stacks of small matrix products crash
    target: rocm
    iree: 3.14
    node: op(matmul)
    stage: compile
    message: SIGSEGV
  - reason: the widening of a slice cannot be fused into a scatter
    target: cuda
    iree: 3.14
    node: op(scatter_elements, scatter_nd)
    stage: compile
    message: failed to apply fusion
  - reason: attention over unit extents crashes
    target: [cuda, rocm]
    iree: 3.14
    node: op(attention) and sets(lowering, native)
    stage: compile
    message: setVectorDistributionConfig
  - reason: some of IREE's gather ops get no tiles
    target: vulkan
    iree: 3.14
    node: op(indexing) and sets(lowering, native)
    stage: compile
    message: failed to get lowering configuration
  - reason: positions cannot be kept in workgroup memory
    target: vulkan
    iree: 3.14
    stage: compile
    message: "'memref.alloc'.*xindex"
  - reason: a sort over a dynamic extent is put on the stack
    target: *native
    iree: 3.14
    node: op(sort, argsort) and dynamic_extent
    stage: compile
    message: \d{17}
  - reason: the work around a loop is scheduled to wait for itself
    target: *all
    iree: 3.14
    node: op(control)
    stage: compile
    message: circular dependency
  - reason: joining computed bools crashes
    target: *all
    iree: 3.14
    node: op(concat) and uses(bool)
    stage: compile
    message: SIGSEGV

  # Failures on the device
  - reason: the driver refuses a dynamic extent of 0
    target: [vulkan, cuda]
    iree: 3.14
    node: empty
    stage: run
    message: empty buffer range|INVALID_ARGUMENT
  - reason: a depthwise convolution crashes (mended in 3.1)
    target: cpu
    iree: '3.0'
    node: op(convolution, conv_block)
    stage: run
    message: SIGSEGV
