failures:
  - spec: padded_max_pool
    target: onnxruntime
    release: '>=1.20,<1.32'
    stage: compare
    wrong:
      y: 9.4% to 50%, off by 0.4 to 50
    reason: The optimizer folds a Pad of zeros into MaxPool, whose own padding is not zeros.
  - spec: identity_transpose
    target: onnxruntime
    release: '<1.30'
    stage: compare
    wrong:
      y: 76% to 100%, off by 0.1 to 20
    reason: The optimizer takes a Transpose that moves nothing for a transposed operand of Gemm.
  - spec: negative_scale
    target: onnxruntime
    release: '<1.19'
    stage: compare
    wrong:
      y: 46% to 100%, off by up to 90
    reason: The optimizer pools the quantized values, though a negative scale reverses their order.
  - spec: erf_near_zero
    target: inductor:cpu
    release: '2.13'
    stage: compare
    wrong:
      y: 100%, off by up to 2
    reason: The vectorized erf is accurate only in absolute terms. Eager PyTorch is right.
  - spec: repeat_flip
    target: inductor:cpu
    release: '2.13'
    stage: compare
    wrong:
      y: 50% to 100%, off by up to 20
    reason: With dynamic shapes, the flip of a repeat reads the wrong elements. Eager PyTorch is right.
  - spec: negative_scale
    target: vulkan
    device: llvmpipe
    iree: '3.14'
    stage: compare
    wrong:
      y: 50% to 100%, off by up to 30
    reason: On lavapipe most of the output comes from memory that was never written, with the stock runner too.
  - spec: transposed_matvec
    target: onnxruntime
    release: '1.32'
    fusion: auto
    stage: compare
    wrong:
      y: 75% to 100%, off by 0.1 to 20
      y with whole: 75% to 100%, off by 0.1 to 20
    reason: The optimizer fuses the Transpose into the MatMul, which then ignores it.
  - spec: transposed_blocks
    target: onnxruntime
    release: '1.32'
    fusion: auto
    stage: run
    message: PrepareForQDQ
    reason: The optimizer moves a Transpose past QuantizeLinear, and leaves the blocks' scales as they were.
  - spec: long_integer_sum
    target: onnxruntime
    release: '1.32'
    stage: compare
    wrong:
      y: 100%, off by 2.2e-16
    reason: ReduceSum adds up integers in f64.
  - spec: f64_sigmoid
    target: onnxruntime
    release: '1.32'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: Sigmoid is accurate only in absolute terms.
  - spec: f64_sigmoid
    target: vulkan
    iree: 3.14
    stage: compile
    message: must be 16/32-bit float
    reason: SPIR-V's GL functions do not take f64, and IREE has nothing in their place.
  - spec: rounded_operand
    target: onnxruntime
    release: '1.32'
    stage: compare
    wrong:
      y: 100%, off by 0.03
    reason: It adds f16 in f32, and drops the Cast to f16 together with its own Cast back.
  - spec: f64_shrink
    target: onnxruntime
    release: '1.32'
    stage: compare
    wrong:
      y: 100%, off by 1e-8 to 1e-7
    reason: Shrink rounds f64 to f32.
  - spec: transposed_fp8
    target: onnxruntime
    release: '1.32'
    fusion: auto
    stage: compile
    message: 'Type Error: .* of operator .Transpose.'
    reason: The optimizer moves a Transpose onto fp8 data, which the model's opset does not allow.
  - spec: repeat_flip
    target: cpu
    iree: '3.14'
    via: onnx
    stage: run
    message: tensor shape dimension 1 mismatch
    reason: IREE's ONNX front end takes a dynamic extent for 1 before a reshape to [-1, 1].
  - spec: unit_depth_to_space
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      y: 50%, off by 0.5
    reason: IREE's ONNX front end puts the channels of a CRD DepthToSpace last.
  - spec: dynamic_batch
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: "'tensor\\.expand_shape' op expected dimension \\d+ of collapsed type to be static value of \\d+"
    reason: IREE's ONNX front end writes an invalid expand_shape for this MatMul.
  - spec: integer_matvec
    target: inductor
    release: '2.13'
    stage: run
    message: should be i32.* and is i64
    reason: Inductor gives i64 for this product of i32. Eager PyTorch is right.
  - spec: repeat_flip
    target: cpu
    iree: '3.14'
    via: torch
    stage: run
    message: crash
    reason: IREE's PyTorch front end takes a dynamic extent for 1 before a reshape to [-1, 1].
  - spec: constant_arctan2
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: timeout
    reason: IREE's ONNX front end does not finish this graph.
  - spec: transposed_blocks
    target: cpu
    iree: '3.14'
    via: torch
    data: halves
    stage: compare
    wrong:
      y: up to 41%, off by up to 20
    intermittent: true
    reason: IREE's PyTorch front end converts a float to u8 as if that were signed, which shows with AVX2 and not with AVX-512.
  - spec: dilated_same_pool
    target: onnxruntime
    release: '1.32'
    stage: run
    message: should be f32\[1, 1, 6\], and is f32\[1, 1, 4\]
    reason: A pool's auto_pad pads as if the window had no dilation.
  - spec: half_bitcast
    target: onnxruntime
    release: '1.32'
    stage: compile
    message: BitCast requires input and output types to have the same bit-width
    reason: It computes the neighbours in f32, and widens the BitCast's input with them.
  - spec: dynamic_bias
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: "'linalg\\.broadcast' op input dim 0 should match init dim 1"
    reason: IREE's ONNX front end broadcasts the bias to a static extent with no cast.
  - spec: half_arccos
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      y: 100%, off by 0.0007
    reason: Through ONNX, an Acos of f16 is up to 1.5 ulps off.
  - spec: unsigned_scan
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: 'Unhandled type in getScalarTypeForType: ui64'
    reason: IREE's ONNX front end aborts on a Scan that stacks u64.
  - spec: erf_near_zero
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 0.34
    reason: Erf is accurate only in absolute terms.
  - spec: antialiased_vector
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 0.33
    reason: Resize ignores antialias.
  - spec: excluded_taps
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 0.025
    reason: Resize ignores exclude_outside.
  - spec: folded_addends
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: It adds the two constants first.
  - spec: integer_mean
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: It divides integers in f32, and rounds where Div truncates.
  - spec: long_integers
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 0.67
    reason: Its CPU plugin computes i64 in i32.
  - spec: shifted_out
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: BitShift saturates.
  - spec: tied_ranks
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: TopK does not keep equal elements in their order.
  - spec: unsigned_magnitude
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: Its CPU plugin computes u32 in i32.
  - spec: wrapping_byte
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 3.3
    reason: Integers saturate. ONNX does not say, but its reference implementation wraps.
  - spec: bias_for_each_row
    target: openvino
    release: '2026.5'
    stage: compile
    message: 'the compiler raised RuntimeError: -- Conversion is failed for: LayerNormalization-\d+'
    reason: LayerNormalization takes no bias that has more axes than it normalizes.
  - spec: branch_reads_output
    target: openvino
    release: '2026.5'
    stage: compile
    message: 'the compiler raised RuntimeError: -- Conversion is failed for: If-\d+'
    reason: Its ONNX front end gives that branch one output too many.
  - spec: byte_dot
    target: openvino
    release: '2026.5'
    stage: run
    message: y should be i32, and is i32\[\d+\]
    reason: MatMulInteger of two vectors gives a vector.
  - spec: empty_broadcast
    target: openvino
    release: '2026.5'
    stage: compile
    message: killed by SIGFPE
    reason: It divides by zero as it compiles an Expand of an empty tensor.
  - spec: half_round_trip
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 0.0001
    reason: It drops both Casts.
  - spec: scalar_broadcast
    target: openvino
    release: '2026.5'
    stage: run
    message: y should be f32, and is f32\[\d+\]
    reason: Expand to no axes gives a vector.
  - spec: scan_argument
    target: openvino
    release: '2026.5'
    stage: compile
    message: 'the compiler raised RuntimeError: -- Conversion is failed for: Scan-\d+'
    reason: Its ONNX front end counts what a Scan's body reads from outside as a state.
  - spec: scan_of_no_steps
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      first: 100%, off by 2
    reason: A Scan of no steps does not give its first state back.
  - spec: scan_of_state
    target: openvino
    release: '2026.5'
    stage: run
    message: every should be f32\[\d+, \d+\], and is f32\[\d+, \d+\]
    reason: It stacks one step in place of all.
  - spec: wide_integer_sum
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 6e-8
    reason: It adds up integers in f32, as it multiplies them in MatMul.
  - spec: window_over_input
    target: openvino
    release: '2026.5'
    stage: compile
    message: 'the compiler raised RuntimeError: -- Conversion is failed for: AveragePool-\d+'
    reason: A pool refuses a window that is longer than its input, though ceil_mode allows it.
  - spec: scan_of_no_steps
    target: onnxruntime
    release: '1.32'
    stage: run
    message: Invalid dim0_offset of 0
    reason: Scan takes a first slice of a tensor that has none.
  - spec: negative_scale
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 46% to 100%, off by up to 200
      y with extremes: 16% to 100%, off by up to 50
      y with low: 46% to 100%, off by up to 70
    reason: A MaxPool between a DequantizeLinear and a QuantizeLinear with a negative scale is wrong.
  - spec: unsigned_scan
    target: openvino
    release: '2026.5'
    stage: run
    message: every should be u64\[2\], and is u64\[1\]
    reason: It stacks one step in place of all.
  - spec: small_expm1
    target: inductor:cpu
    release: '2.13'
    stage: compare
    wrong:
      y: 100%, off by 0.0066
    reason: The vectorized expm1 is exp(x) - 1. Eager PyTorch is right.
  - spec: long_integer_sum
    target: openvino
    release: '2026.5'
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: Its CPU plugin computes i64 in i32.
  - spec: unsigned_magnitude
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: IREE's ONNX front end takes the absolute value of an unsigned integer as if it were signed.
  - spec: dynamic_bias
    target: cpu
    iree: '3.14'
    via: torch
    stage: compile
    message: "'linalg\\.broadcast' op input dim \\d+ should match init dim \\d+\\. input: -\\d+, init: \\d+"
    reason: IREE's PyTorch front end broadcasts the bias to a static extent with no cast.
  - spec: half_arccos
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      y: 100%, off by 0.00074
    reason: Through PyTorch, an acos of f16 is up to 1.5 ulps off.
  - spec: unsigned_magnitude
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      y: 100%, off by 1
    reason: IREE's PyTorch front end takes the absolute value of an unsigned integer as if it were signed.
