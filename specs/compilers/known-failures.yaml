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
    reason: IREE's PyTorch front end converts a float to u8 as if that were signed.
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
